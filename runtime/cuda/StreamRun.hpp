#pragma once

#include "runtime/cuda/Faults.hpp"
#include "runtime/cuda/QueuedRun.hpp"

namespace quadrel::runtime {

class BoundBuffers;

/// A run on arrays in the GPU's memory, which have the sizes of the ports. The entries for ports
/// that lie in bound buffers are ignored.
struct StreamRun {
  std::vector<GpuArray> inputs;
  std::vector<GpuArray> outputs;
  /// On any arrays as they are before the program, and on its outputs after it. A wait for an
  /// output raises what they find, and the log what no wait will.
  std::vector<RangeCheck> checksBefore;
  std::vector<RangeCheck> checksAfter;
  std::shared_ptr<FaultLog> log;
  /// The inputs that random numbers follow from, which each launch of a captured run must change.
  std::vector<size_t> runCounters;
};

/// Adds a run's kernels to the stream, and to `retained` what they need until they have finished.
/// The record is null if the run has no checks.
using Launcher = std::function<void(FaultRecord *, Retained &retained)>;

/// Orders the stream after the work on the run's arrays and buffers, calls `launch`, and then tells
/// each of them of the run. It is called within a ContextScope.
void enqueueInOrder(const StreamRun &run, const std::shared_ptr<const BoundBuffers> &buffers,
                    Handle context, const Stream &stream, const Launcher &launch);

} // namespace quadrel::runtime
