#pragma once

#include "compiler/graph/dialect/Dialect.hpp"

namespace quadrel::compiler::graph {

/// Values of one size, whose last axis runs over the keys.
struct SoftmaxValues {
  Value scores;
  /// The softmax of the scores, after scales and masks.
  Value weights;
  /// The masks and biases on the way.
  SmallVector<Value> adjustments;
  /// The weights' cotangent, and what may be the scores'.
  Value ofWeights;
  Value ofScores;
};

/// Whether `ofScores` is the gradient that follows from `ofWeights`.
///
/// Frameworks differentiate a softmax's steps one by one, and each release does so in its own way.
/// So the two are run on a few short rows, and compared by differences. Only smooth arithmetic is
/// allowed, in which agreement at a random point is agreement everywhere.
bool isSoftmaxGradient(const SoftmaxValues &values);

} // namespace quadrel::compiler::graph
