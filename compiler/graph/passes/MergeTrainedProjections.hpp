#pragma once

#include "compiler/graph/dialect/Dialect.hpp"

namespace quadrel::compiler::graph {

/// Whether work follows that would fuse into a matmul, but not into a slice of a merged one.
bool hasEpilogue(Value result);

/// The part of mergeContractions() for the weights that a step of training updates.
void mergeTrainedProjections(FuncOp function);

} // namespace quadrel::compiler::graph
