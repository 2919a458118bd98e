#pragma once

#include "compiler/graph/dialect/Dialect.hpp"

namespace quadrel::compiler::graph {

/// The part of mergeContractions() for the weights that a step of training updates.
void mergeTrainedProjections(FuncOp function);

} // namespace quadrel::compiler::graph
