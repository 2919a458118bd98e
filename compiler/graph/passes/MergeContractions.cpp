// Matmuls of one operand by several weights, such as Q, K and V, become one matmul by the weights
// side by side, whose result is read through slices.

#include "compiler/graph/passes/MergeTrainedProjections.hpp"
#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/passes/PrecisionPlan.hpp"
#include "compiler/graph/passes/Projections.hpp"
#include "compiler/graph/support/Channels.hpp"
#include "compiler/graph/support/Rewrite.hpp"

namespace quadrel::compiler::graph {
namespace {

Projection projectionOf(ContractOp op, Constants &constants) {
  if (std::optional<Bias> bias = biasAfter(op, shapeOf(op).back(), constants))
    return {op, bias->constant, bias->sum};
  return {op, {}, op};
}

/// Lets an op at the first matmul use the weights of the last.
void moveConstantsFirst(FuncOp function, Constants &constants) {
  const std::vector<Operation *> ops = valueOpsOf(function);
  for (Operation *op : llvm::reverse(ops))
    if (constants.contains(op->getResult(0)) && op != &function.front().front())
      op->moveBefore(&function.front(), function.front().begin());
}

void merge(ArrayRef<Projection> projections) {
  ContractOp first = projections.front().op;
  mlir::OpBuilder at(first);
  const SmallVector<Value> weights =
      llvm::map_to_vector(projections, [](Projection each) -> Value { return each.op.getRhs(); });
  mergeProjections(projections, Builder(at, first.getLoc()).concat(weights, 1));
}

} // namespace

void mergeContractions(FuncOp function, const BackEndTraits &traits) {
  if (!traits.mergesContractions)
    return;
  if (function->hasAttr(trainingAttribute))
    mergeTrainedProjections(function);
  Constants constants;
  llvm::MapVector<std::pair<Value, mlir::Block *>, SmallVector<Projection, 3>> groups;
  for (Operation *op : valueOpsOf(function)) {
    auto contract = dyn_cast<ContractOp>(op);
    if (!contract || rankOf(contract.getRhs()) != 2 || !constants.contains(contract.getRhs()) ||
        constants.contains(contract.getLhs()))
      continue;
    const Projection projection = projectionOf(contract, constants);
    if (!hasEpilogue(projection.result))
      groups[{contract.getLhs(), op->getBlock()}].push_back(projection);
  }
  groups.remove_if([](const auto &group) { return group.second.size() < 2; });
  if (groups.empty())
    return;
  moveConstantsFirst(function, constants);
  for (const auto &group : groups)
    merge(group.second);
  removeDeadOps(function);
}

} // namespace quadrel::compiler::graph
