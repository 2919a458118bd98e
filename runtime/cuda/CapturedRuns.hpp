#pragma once

#include "runtime/cuda/CudaGraph.hpp"
#include "runtime/cuda/Problems.hpp"

namespace quadrel::runtime {

/// The runs of one program in one graph that a caller captures. They have an arena of their own,
/// since the caller may launch that graph beside any other run. The graph must retain this.
class CapturedRuns {
public:
  /// `owner` keeps the site alive.
  CapturedRuns(Site &site, const Problems &problems, std::shared_ptr<const void> owner);

  /// Adds a run to the stream's capture. `graph` is the program's own, made from `recipe`.
  void add(CudaGraph &graph, GraphRecipe recipe, std::span<const DevicePointer> inputs,
           std::span<const DevicePointer> outputs, const Stream &stream);
  /// Has each launch of the graph change a u64, so that the random numbers that follow from it
  /// differ.
  void advanceCounter(DevicePointer counter, const Stream &stream) const;
  /// Keeps the kernels that are loaded now, which tuning would unload.
  void retainKernels();

private:
  std::shared_ptr<const void> owner_;
  Site &site_;
  Memory arena_;
  Memory workspace_;
  /// The end of the last run, which the next one waits for even on another stream of the capture.
  Event finished_;
  /// Modules and libraries' plans.
  std::set<std::shared_ptr<const void>> code_;
};

} // namespace quadrel::runtime
