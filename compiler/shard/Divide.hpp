// Tensor parallelism: how the chips of a stage divide each task.
#pragma once

#include "compiler/shard/Batch.hpp"
#include "compiler/tile/plan/Planner.hpp"

namespace quadrel::compiler {

struct Division {
  /// Each way takes `block` indices of this axis. With none, the first way does all the task, and
  /// if it is `repeated` so does every other.
  int64_t axis = Index::none;
  int64_t block = 0;
  bool repeated = false;

  std::optional<Box> windowOf(const Box &whole, int64_t way) const;
};

/// How the ways divide the combining of a space's partial results, within a box of its results.
Division divideCombining(const Space &space, const Box &result, int64_t ways);

/// A task's division, and estimates for one of its chips.
struct DividedTask {
  Division division;
  /// With the wait for other ways and for the host.
  double cycles = 0;
  /// Of the weights and the parameters with homes that it reads; of all else that it reads and
  /// writes; and of the tensors from earlier tasks that it or a later one reads.
  int64_t weightBytes = 0;
  int64_t activeBytes = 0;
  int64_t earlierBytes = 0;
};

/// For that many samples of the batch. Unless it `splitsWeights`, a weight on every chip is no
/// cost.
std::vector<DividedTask> divide(const TaskGraph &graph, const Batch &batch, int64_t samples,
                                int64_t ways, bool splitsWeights, Planner &planner);

} // namespace quadrel::compiler
