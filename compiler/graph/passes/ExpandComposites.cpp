#include "compiler/graph/Import.hpp"
#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"
#include "lib/ir/Decompose.hpp"

namespace quadrel::compiler::graph {
namespace {

void expandIfDeclined(Operation *op, const BackEndTraits &traits) {
  const ir::Op composite = *primitiveOf(op);
  std::vector<TensorType> types;
  for (const Value operand : op->getOperands())
    types.push_back(typeOf(operand));
  if (traits.takesComposite && traits.takesComposite(composite, types))
    return;
  const Value result = importBefore(op, op->getOperands(), [&](const std::vector<ir::Value> &in) {
    return ir::decompose(composite, in);
  });
  // Fused with the composite, a cast to f32 would have seen the result before it was rounded.
  if (MapOp rounding = mapOf(result, Kind::Convert))
    for (Operation *user : op->getUsers())
      if (isa<MapOp>(user) && widenedFrom(user->getResult(0)))
        user->getResult(0).replaceAllUsesWith(rounding.getOperand(0));
  op->getResult(0).replaceAllUsesWith(result);
  op->erase();
}

} // namespace

void expandComposites(FuncOp function, const BackEndTraits &traits) {
  // Attention goes first, as it leaves a softmax.
  for (Operation *op : valueOpsOf(function))
    if (attentionOf(op))
      expandIfDeclined(op, traits);
  for (Operation *op : valueOpsOf(function))
    if (isAnchor(op) && !attentionOf(op) && !isa<PackedContractOp>(op) &&
        ir::isComposite(*primitiveOf(op)))
      expandIfDeclined(op, traits);
}

} // namespace quadrel::compiler::graph
