#pragma once

#include "compiler/shard/Workload.hpp"

#include <map>

namespace quadrel::compiler {

/// How a program falls into samples that need nothing of one another.
struct Batch {
  /// 1 if it does not.
  int64_t size = 1;
  /// The length of the inputs' first axis. Each row is a sample, unless there are thousands: then a
  /// sample is a group of rows, and the last may be short.
  int64_t rows = 1;
  /// For each task, the axis along which its samples lie; none, if it is the same for all.
  Axes axes;
  /// For each mutable parameter that has samples, the axis of its frame along which they lie.
  std::map<TensorId, int64_t> parameterAxes;
  /// False if a scatter, a loop or a branch updates a parameter that the samples share. A device
  /// that took them in turns would show later ones the new value too soon.
  bool allowsMicroBatches = true;

  /// How many indices a sample has, of an axis along which the samples lie.
  int64_t extentOfSample(int64_t extent) const { return extent / rows * ceilDiv(rows, size); }
  /// A task's window for the samples from `first` up to `last`.
  Box windowOf(const IterationSpace &space, size_t task, int64_t first, int64_t last) const;
  /// The part of a parameter that those samples have: all of it, if they share it.
  Box partOf(const TaskTensors &tensors, TensorId parameter, int64_t first, int64_t last) const;
};

/// The length of the largest input's first axis, which is taken to be the batch; 1 if there is
/// none.
int64_t batchRowsOf(const TaskTensors &tensors);
/// Whether the tensor is an input whose first axis has that length.
bool hasBatchRows(const TaskTensor &tensor, int64_t rows);

/// Proves, for each task, along which axis the rows of the inputs stay apart.
Batch findBatch(const Workload &graph);

} // namespace quadrel::compiler
