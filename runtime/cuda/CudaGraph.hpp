#pragma once

#include "runtime/cuda/Site.hpp"

namespace quadrel::runtime {

/// How steps become a graph.
struct GraphRecipe {
  std::function<const Choice &(const cuda::Task &)> choiceOf;
  /// Library calls that need it take turns.
  DevicePointer workspace = 0;
  /// Whether steps that do not depend on each other may run at once. If not, they form one chain.
  bool branches = false;
  /// Whether to leave out branches and loops, which must not run on data that means nothing.
  bool skipsControl = false;
  /// If set, it is shown each kernel node of each task.
  std::function<void(const cuda::Task &, Handle node)> observe;
};

/// An instantiated CUDA graph. On Hopper and later, a generated kernel starts while the one before
/// it still runs, and waits for it in awaitInputs().
class CudaGraph {
public:
  CudaGraph(Site &site, const cuda::Block &block, const GraphRecipe &recipe);
  /// One task, several times in a row.
  CudaGraph(Site &site, const cuda::Task &task, int64_t times, const GraphRecipe &recipe);

  void launch(const Stream &stream) const;
  int64_t kernelCount() const { return nodes_.kernelCount; }

  /// Whether followAddresses() can point the graph at a new place for this input or output.
  bool canMove(cuda::BufferId buffer) const { return !nodes_.fixed.contains(buffer); }
  /// Updates the kernels whose inputs or outputs have moved in the site's addresses. Runs that are
  /// already queued are not affected.
  void followAddresses();

  /// What is kept of the graph's nodes.
  struct Nodes {
    /// A generated kernel that touches one of the program's inputs or outputs.
    struct Movable {
      Handle node;
      const cuda::KernelLaunch *launch;
      /// Those of its buffers, and where they were when it was last set.
      std::vector<std::pair<cuda::BufferId, DevicePointer>> ports;
    };
    std::vector<Movable> movable;
    /// The buffers that a library call, a transfer, a branch or a loop touches.
    std::set<cuda::BufferId> fixed;
    int64_t kernelCount = 0;
  };

private:
  void instantiate();

  Site *site_;
  Owned graph_;
  Owned executable_{nullptr, nullptr};
  Nodes nodes_;
};

/// Adds the steps, at the site's present addresses, to the graph that a caller's stream is
/// capturing. Its later work follows them.
void addToCapture(Site &site, const cuda::Block &block, const GraphRecipe &recipe,
                  const Stream &stream);

} // namespace quadrel::runtime
