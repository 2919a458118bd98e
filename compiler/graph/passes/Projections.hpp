// What the merging of matmuls by constant weights and by trained ones shares.
#pragma once

#include "compiler/graph/dialect/Dialect.hpp"

namespace quadrel::compiler::graph {

/// A matmul by a matrix of weights.
struct Projection {
  ContractOp op;
  /// It varies with the channel alone. Null where there is none.
  Value bias;
  /// The product with its bias.
  Value result;
};

/// Whether work follows that would fuse into a matmul, but not into a slice of a merged one.
bool hasEpilogue(Value result);

/// Replaces projections of one operand by slices of its product with `matrix`, which is their
/// weights side by side. That and the biases must be defined before the first of them.
void mergeProjections(ArrayRef<Projection> projections, Value matrix);

} // namespace quadrel::compiler::graph
