// Matmuls of one operand by several weights, such as Q, K and V, become one matmul by the weights
// side by side, whose result is read through slices.

#include "compiler/graph/passes/MergeTrainedProjections.hpp"
#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/passes/PrecisionPlan.hpp"
#include "compiler/graph/support/Channels.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"

namespace quadrel::compiler::graph {
namespace {

struct Projection {
  ContractOp op;
  /// Null where there is none.
  Value bias;
  /// The product with its bias.
  Value result;
};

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
  const Value x = first.getLhs();
  mlir::OpBuilder at(first);
  Builder builder(at, first.getLoc());
  const bool hasBias = llvm::any_of(projections, [](const Projection &each) { return each.bias; });
  SmallVector<Value> weights;
  SmallVector<Value> biases;
  for (Projection each : projections) {
    const int64_t channels = shapeOf(each.op).back();
    weights.push_back(each.op.getRhs());
    if (hasBias)
      biases.push_back(each.bias ? channelVector(builder, each.bias, channels)
                                 : builder.literal(Scalar::ofReal(dtypeOf(x), -0.0), channels));
  }
  const Value matrix = builder.concat(weights, 1);
  const Value bias = hasBias ? builder.concat(biases, 0) : Value();
  for (Projection each : projections)
    builder.absorb(each.result, {x, each.op.getRhs(), each.bias});

  Shape shape = shapeOf(x).vec();
  shape.back() = shapeOf(matrix).back();
  const int64_t axis = rankOf(x) - 1;
  Value merged = builder.create(ir::Contract{}, {x, matrix}, dtypeOf(x), shape);
  if (bias)
    merged = builder.map(Kind::Add, {merged, broadcastAlong(builder, bias, axis, shape)});
  int64_t start = 0;
  for (Projection each : projections) {
    const int64_t channels = shapeOf(each.op).back();
    Builder own(at, each.op.getLoc());
    each.result.replaceAllUsesWith(
        own.reshape(own.sliceAxis(merged, axis, start, channels), shapeOf(each.result)));
    start += channels;
  }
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
