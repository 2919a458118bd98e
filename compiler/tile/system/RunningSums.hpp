// A task whose sum is cut into slices may leave a partial result for each, and combine them later.
// Where those would spill, each slice instead adds to what the one before it left:
//
//   s0 = a[:, 0:2] b[0:2, :]
//   s1 = a[:, 2:4] b[2:4, :] + s0
//   y  = relu(a[:, 4:6] b[4:6, :] + s1)
//
// A box of the result is then finished before the next is begun, and only one running sum is live.
#pragma once

#include "compiler/tile/system/Tasks.hpp"

namespace quadrel::compiler {

bool canKeepRunningSums(const Task &task);

/// The task for each of the sum's `parts`, in order. Their sums are added to `tensors`.
std::vector<Task> withRunningSums(const Task &task, int64_t parts, TaskTensors &tensors,
                                  const Target &target);

} // namespace quadrel::compiler
