// Tensor parallelism: how the devices of a stage divide each task.
#pragma once

#include "compiler/shard/Batch.hpp"
#include "compiler/shard/DeviceCosts.hpp"

namespace quadrel::compiler {

/// A task's division, and estimates for one of its devices.
struct DividedTask {
  Division division;
  /// With the wait for other ways and for the host.
  double cycles = 0;
  /// Of the weights and the parameters with homes that it reads; of all else that it reads and
  /// writes; and of the tensors from earlier tasks that it or a later one reads.
  int64_t weightBytes = 0;
  int64_t activeBytes = 0;
  int64_t earlierBytes = 0;
  /// How often a run reads all those bytes.
  int64_t times = 1;
  /// What it brings from off the device, however much room there is.
  int64_t lookedUpBytes = 0;
};

/// For that many samples of the batch. Unless it `splitsWeights`, a weight on every device is no
/// cost, and devices that use collectives start with a share of the inputs' rows each.
std::vector<DividedTask> divide(const Workload &graph, const Batch &batch, int64_t samples,
                                int64_t ways, bool splitsWeights, const DeviceCosts &costs);

} // namespace quadrel::compiler
