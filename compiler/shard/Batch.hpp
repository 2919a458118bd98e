#pragma once

#include "compiler/tile/system/Tasks.hpp"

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
  /// False if a scatter updates a parameter that the samples share. A chip that took them in turns
  /// would show later ones the new value too soon.
  bool allowsMicroBatches = true;

  /// How many indices a sample has, of an axis along which the samples lie.
  int64_t extentOfSample(int64_t extent) const { return extent / rows * ceilDiv(rows, size); }
  /// A task's window for the samples from `first` up to `last`.
  Box windowOf(const TaskGraph &graph, size_t task, int64_t first, int64_t last) const;
  /// The part of a parameter that those samples have: all of it, if they share it.
  Box partOf(const TaskGraph &graph, TensorId parameter, int64_t first, int64_t last) const;
};

/// Tries the first axis of the largest input.
Batch findBatch(const TaskGraph &graph);

} // namespace quadrel::compiler
