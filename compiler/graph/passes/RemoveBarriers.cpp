// A barrier has done its job once equal ops have been merged for the last time. From here on it
// would only cost a copy.
#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"

namespace quadrel::compiler::graph {

void removeBarriers(FuncOp function) {
  rewriteInOrder(function, [](Builder &, Constants &, Operation *op) {
    return isKind(op, {Kind::Barrier}) ? op->getOperand(0) : Value();
  });
}

} // namespace quadrel::compiler::graph
