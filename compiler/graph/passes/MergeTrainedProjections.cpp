// Each step lays the weights a and b side by side, as w, and both passes multiply by that:
//
//   x a, x b            ->  slices of x w
//   p a' + q b' + rest  ->  g w' + rest, where p and q are neighbouring slices of g
//
// The weights' own gradients stay apart, so that each update can fuse with its product.

#include "compiler/graph/passes/MergeTrainedProjections.hpp"

#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/passes/Projections.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"

namespace quadrel::compiler::graph {
namespace {

using Group = SmallVector<ContractOp, 3>;

bool isParameter(Value value) {
  auto argument = dyn_cast<mlir::BlockArgument>(value);
  return argument && isa<FuncOp>(argument.getOwner()->getParentOp());
}

/// The parameter that the right operand is, or is the transpose of.
Value weightOf(ContractOp op) {
  auto transpose = op.getRhs().getDefiningOp<TransposeOp>();
  const Value weight = transpose ? transpose.getInput() : op.getRhs();
  return rankOf(weight) == 2 && isParameter(weight) ? weight : Value();
}

bool isTransposed(ContractOp op) { return weightOf(op) != op.getRhs(); }

/// The right operands, joined along an axis in the layout of their parameters. That is done before
/// any loop.
Value joinWeights(FuncOp function, const Group &group, int64_t axis) {
  auto at = mlir::OpBuilder::atBlockBegin(&function.front());
  Builder builder(at, group.front()->getLoc());
  const SmallVector<Value> weights = llvm::map_to_vector(group, weightOf);
  return isTransposed(group.front()) ? builder.transpose(builder.concat(weights, 1 - axis), {1, 0})
                                     : builder.concat(weights, axis);
}

/// Its bias, if it has one, is a parameter.
Projection projectionOf(ContractOp op) {
  mlir::OpOperand *use = soleUse(op);
  if (!use || !isKind(use->getOwner(), {Kind::Add}))
    return {op, {}, op};
  const Value row = skipBroadcast(use->getOwner()->getOperand(1 - use->getOperandNumber()));
  const Value bias = skipReshapes(row);
  const int64_t channels = shapeOf(op).back();
  return isParameter(bias) && shapeOf(bias).equals(channels) && shapeOf(row).back() == channels
             ? Projection{op, bias, use->getOwner()->getResult(0)}
             : Projection{op, {}, op};
}

/// The slice that the left operand is, if that takes some whole columns.
SliceOp columnsOf(ContractOp op) {
  auto slice = skipReshapes(op.getLhs()).getDefiningOp<SliceOp>();
  return slice && shapeOf(slice).back() == shapeOf(op.getLhs()).back() &&
                 shapeOf(slice).drop_back() == shapeOf(slice.getInput()).drop_back() &&
                 llvm::all_of(slice.getSteps(), [](int64_t step) { return step == 1; })
             ? slice
             : SliceOp();
}

/// The last of the additions that alone take in the value.
Value totalOf(Value value) {
  for (mlir::OpOperand *use = soleUse(value); use && isKind(use->getOwner(), {Kind::Add});
       use = soleUse(value))
    value = use->getOwner()->getResult(0);
  return value;
}

/// The group's products are terms of one sum. The last of them becomes the whole of their share.
bool mergeBackward(FuncOp function, Group group) {
  ContractOp last = group.back();
  const auto startOf = [](ContractOp op) { return columnsOf(op).getStarts().back(); };
  llvm::stable_sort(group, [&](ContractOp a, ContractOp b) { return startOf(a) < startOf(b); });
  int64_t depth = 0;
  for (ContractOp op : group) {
    if (startOf(op) != startOf(group.front()) + depth || shapeOf(op) != shapeOf(last))
      return false;
    depth += shapeOf(op.getLhs()).back();
  }
  const Value matrix = joinWeights(function, group, 0);
  mlir::OpBuilder at(last);
  Builder builder(at, last.getLoc());
  for (ContractOp op : group)
    builder.absorb(op, op->getOperands());
  const Value whole = columnsOf(last).getInput();
  Shape shape = shapeOf(last.getLhs()).vec();
  shape.back() = depth;
  const Value g = builder.reshape(
      builder.sliceAxis(whole, rankOf(whole) - 1, startOf(group.front()), depth), shape);
  const Value merged = builder.create(ir::Contract{}, {g, matrix}, dtypeOf(g), shapeOf(last));
  for (ContractOp op : group) {
    mlir::OpBuilder before(op);
    op.getResult().replaceAllUsesWith(
        op == last ? merged : Builder(before, op.getLoc()).literalLike(op, -0.0));
  }
  return true;
}

/// The products by weights that have equal keys and lie alike, in order, where there are several.
SmallVector<Group> groupsOf(FuncOp function,
                            llvm::function_ref<std::pair<Value, Value>(ContractOp)> keyOf) {
  llvm::MapVector<std::tuple<Value, Value, mlir::Block *, int>, Group> groups;
  for (Operation *op : valueOpsOf(function))
    if (auto contract = dyn_cast<ContractOp>(op); contract && weightOf(contract))
      if (const auto [first, second] = keyOf(contract); first)
        groups[{first, second, op->getBlock(), isTransposed(contract)}].push_back(contract);
  SmallVector<Group> found;
  for (const auto &[key, group] : groups)
    if (group.size() > 1)
      found.push_back(group);
  return found;
}

} // namespace

void mergeTrainedProjections(FuncOp function) {
  bool isChanged = false;
  for (const Group &group : groupsOf(function, [](ContractOp op) {
         SliceOp slice = columnsOf(op);
         return slice ? std::pair<Value, Value>(slice.getInput(), totalOf(op))
                      : std::pair<Value, Value>();
       }))
    isChanged |= mergeBackward(function, group);
  if (isChanged)
    simplify(function);
  const SmallVector<Group> forward = groupsOf(function, [](ContractOp op) {
    return std::pair(hasEpilogue(projectionOf(op).result) ? Value() : Value(op.getLhs()), Value());
  });
  for (const Group &group : forward)
    mergeProjections(llvm::map_to_vector(group, projectionOf), joinWeights(function, group, 1));
  if (!forward.empty())
    simplify(function);
}

} // namespace quadrel::compiler::graph
