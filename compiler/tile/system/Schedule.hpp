// A schedule says which window of which task each chip does, and in what order. Take y = x w, with
// two ways that divide its 8 columns, on chips that have room for 2 of its 4 rows at a time:
//
//              chip 0             chip 1
//   round 0    y[0:2, 0:4]        y[0:2, 4:8]        both need x[0:2, :]
//   round 1    y[2:4, 0:4]        y[2:4, 4:8]        both need x[2:4, :]
//
// It says nothing of where the boxes that a job needs come from. That is for ChipMemory.
#pragma once

#include "compiler/tile/system/Homes.hpp"

#include <set>

namespace quadrel::compiler {

/// One window of a task, on one chip.
struct Job {
  /// `stage * ways + way`.
  int64_t chip = 0;
  /// Null where a stage only takes over tensors from the one before.
  const Task *task = nullptr;
  Box window;
  std::vector<TensorBox> needs;
  /// What other chips may ask this one for afterwards.
  std::vector<TensorBox> results;
  /// False if another job makes the same results.
  bool writesOutputs = false;
};

/// Jobs on different chips, which get what they need from one another in one meeting.
struct Round {
  /// The graph's task that it is a part of, or comes before.
  int64_t task = 0;
  std::vector<Job> jobs;
};

/// All that the chips of a share do for one micro-batch.
struct Schedule {
  std::vector<Round> rounds;
  /// See Fleeting.hpp.
  std::set<TensorId> fleeting;
  /// The tasks into which those with a cut reduced axis fall: halves, and links of a running sum.
  std::deque<Task> halves;
};

/// A task that writes a parameter has jobs on each of its `homes`. Tensors of partial results are
/// added to `tensors`. Throws a DoesNotFit as expectRoomForSteps() does.
Schedule scheduleOf(const Scheme &scheme, const Budget &budget, int64_t pass, const Homes &homes,
                    const Target &target, TaskTensors &tensors);

} // namespace quadrel::compiler
