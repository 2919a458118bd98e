// Gives anchors the canonical shapes of Kernel.hpp. Operands only have axes moved and merged, which
// a View can always express, and results keep their order, so that pointwise work can still fuse.

#include "compiler/graph/dialect/Encodings.hpp"
#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"

namespace quadrel::compiler::graph {
namespace {

/// [A, R, C], where R is the axes from `first` to before `end`.
Shape aroundAxes(Dims shape, size_t first, size_t end) {
  return {productOf(shape.take_front(first)), productOf(shape.slice(first, end - first)),
          productOf(shape.drop_front(end))};
}

Value shapeContract(Builder &builder, ContractOp op) {
  Value rhs = op.getRhs();
  // The last batch axes are rows of one product if they all read the same matrix.
  int64_t batchAxes = rankOf(rhs) - 2;
  for (; batchAxes > 0 && shapeOf(skipBroadcast(rhs))[batchAxes - 1] == 1; --batchAxes)
    rhs = builder.sliceAxis(rhs, batchAxes - 1, 0, 1);
  const Shape left = aroundAxes(shapeOf(op.getLhs()), batchAxes, rankOf(op) - 1);
  const int64_t columns = shapeOf(op).back();
  const Value shaped = builder.create(
      ir::Contract{},
      {builder.reshape(op.getLhs(), left), builder.reshape(rhs, {left[0], left[2], columns})},
      dtypeOf(op.getResult()), {left[0], left[1], columns});
  setEncodings(shaped.getDefiningOp(), encodingsOf(op));
  return shaped;
}

Value shapePackedContract(Builder &builder, PackedContractOp op) {
  SmallVector<Value> operands(op->getOperands());
  const int64_t rows = productOf(shapeOf(op).drop_back());
  operands[0] = builder.reshape(operands[0], {rows, shapeOf(operands[0]).back()});
  return builder.create(*primitiveOf(op), operands, dtypeOf(op.getResult()),
                        {rows, shapeOf(op).back()});
}

/// A reduction of halves is carried in f32 up to the cast that follows it here. That holds because
/// the only user of an anchor always fuses with it, if it needs no other tensor.
Value shapeReduce(Builder &builder, ReduceOp op) {
  const Dims axes = op.getAxes();
  Value x = op.getInput();
  if (const Value half = widenedFrom(x);
      half && !half.getDefiningOp<ReduceOp>() && op.getCombine() != ir::Combine::Product)
    x = builder.reshape(half, shapeOf(x));
  Axes order = identityPermutation(rankOf(x));
  const int64_t end = axes.empty() ? 0 : axes.back() + 1;
  std::stable_partition(order.begin(), order.begin() + end,
                        [&](int64_t axis) { return !llvm::is_contained(axes, axis); });
  x = builder.transpose(x, order);
  const Shape shape = aroundAxes(shapeOf(x), end - axes.size(), end);
  const bool isMean = op.getCombine() == ir::Combine::Mean;
  Value result = builder.create(ir::Reduce{isMean ? ir::Combine::Sum : op.getCombine(), {1}},
                                builder.reshape(x, shape), dtypeOf(x), {shape[0], 1, shape[2]});
  if (isMean) {
    result = builder.convert(result, accumulatorOf(dtypeOf(x)));
    // With an inexact reciprocal, the mean of 41 ones would be less than 1.
    result = llvm::isPowerOf2_64(shape[1])
                 ? builder.map(Kind::Mul, {result, builder.literalLike(result, 1.0 / shape[1])})
                 : builder.map(Kind::Div, {result, builder.literalLike(result, shape[1])});
  }
  return builder.convert(result, dtypeOf(op.getResult()));
}

/// For the ops of one axis, and those of the last axis.
Value shapeAlongAxis(Builder &builder, Operation *op) {
  ir::Op primitive = *primitiveOf(op);
  std::optional<int64_t> axis;
  std::visit(
      [&](auto &each) {
        if constexpr (requires { each.axis; })
          axis = std::exchange(each.axis, 1);
      },
      primitive);
  const auto canonical = [&](Value value) -> Shape {
    const Dims shape = shapeOf(value);
    return axis ? aroundAxes(shape, *axis, *axis + 1)
                : Shape{productOf(shape.drop_back()), shape.back()};
  };
  SmallVector<Value> operands;
  for (const Value operand : op->getOperands())
    operands.push_back(builder.reshape(operand, canonical(operand)));
  const Value result = op->getResult(0);
  return builder.create(primitive, operands, dtypeOf(result), canonical(result));
}

Value shapeAnchor(Builder &builder, Constants &, Operation *op) {
  Value shaped;
  if (auto contract = dyn_cast<ContractOp>(op))
    shaped = shapeContract(builder, contract);
  else if (auto packed = dyn_cast<PackedContractOp>(op))
    shaped = shapePackedContract(builder, packed);
  else if (auto reduce = dyn_cast<ReduceOp>(op))
    shaped = shapeReduce(builder, reduce);
  else if (isa<ArgReduceOp, ScanOp, SortOp, GatherOp, ScatterOp, SoftmaxOp, NormOp, NormGradientOp>(
               op))
    shaped = shapeAlongAxis(builder, op);
  return shaped ? builder.reshape(shaped, shapeOf(op->getResult(0))) : shaped;
}

} // namespace

void shapeAnchors(FuncOp function) { rewriteInOrder(function, shapeAnchor); }

} // namespace quadrel::compiler::graph
