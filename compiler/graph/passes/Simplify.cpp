#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/passes/SimplifyMaps.hpp"
#include "compiler/graph/support/Channels.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"

#include <llvm/ADT/TypeSwitch.h>

namespace quadrel::compiler::graph {
namespace {

bool isEmpty(Value value) { return countOf(value) == 0; }

/// What an op with a result but an empty operand puts in every element.
Scalar resultOverNothing(Operation *op) {
  const DType type = dtypeOf(op->getResult(0));
  if (auto pad = dyn_cast<PadOp>(op))
    return toScalar(pad.getValue(), type);
  if (auto pool = dyn_cast<PoolOp>(op))
    return ir::identityOf(pool.getCombine(), type);
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return reduce.getCombine() == ir::Combine::Mean
               ? Scalar::ofReal(type, std::numeric_limits<double>::quiet_NaN())
               : ir::identityOf(reduce.getCombine(), type);
  return {type};
}

Value dropEmptyOperands(Builder &builder, Operation *op) {
  const Value result = op->getResult(0);
  if (auto concat = dyn_cast<ConcatOp>(op))
    return builder.concat(
        llvm::filter_to_vector(ValueRange(concat.getInputs()), std::not_fn(isEmpty)),
        concat.getAxis());
  if (isa<ScatterOp>(op))
    return op->getOperand(0);
  if (auto attention = dyn_cast<AttentionOp>(op); attention && !isEmpty(attention.getValue())) {
    // Queries and keys with no features score zero.
    SmallVector<Value> operands(op->getOperands());
    for (Value &operand : llvm::MutableArrayRef(operands).take_front(2)) {
      Shape shape = shapeOf(operand).vec();
      shape.back() = 1;
      operand = builder.literal({dtypeOf(result)}, shape);
    }
    return builder.recreate(op, operands, dtypeOf(result));
  }
  return builder.literal(resultOverNothing(op), shapeOf(result));
}

Value simplifySlice(Builder &builder, SliceOp op) {
  auto concat = op.getInput().getDefiningOp<ConcatOp>();
  constexpr unsigned maxPieces = 64;
  if (!concat || concat.getNumOperands() > maxPieces)
    return {};
  const int64_t axis = concat.getAxis();
  const int64_t reach = (shapeOf(op)[axis] - 1) * op.getSteps()[axis];
  Axes starts = op.getStarts().vec();
  for (const Value piece : concat.getInputs()) {
    const int64_t first = starts[axis];
    if (std::min(first, first + reach) >= 0 &&
        std::max(first, first + reach) < shapeOf(piece)[axis])
      return builder.slice(piece, starts, op.getSteps(), shapeOf(op));
    starts[axis] -= shapeOf(piece)[axis];
  }
  return {};
}

/// A negated view, as in a rotary embedding, would be a kernel of its own. A product with a vector
/// of signs fuses with the concatenation.
Value sinkNegations(Builder &builder, ConcatOp op) {
  const auto isNegatedView = [](Value piece) {
    MapOp negation = mapOf(piece, Kind::Neg);
    return negation && piece.hasOneUse() && negation.getOperand(0).getDefiningOp<SliceOp>();
  };
  const DType type = dtypeOf(op.getResult());
  if (!isFloat(type) || llvm::none_of(op.getInputs(), isNegatedView))
    return {};
  SmallVector<Value> pieces;
  SmallVector<Value> signs;
  for (const Value piece : op.getInputs()) {
    const bool negates = isNegatedView(piece);
    pieces.push_back(negates ? piece.getDefiningOp()->getOperand(0) : piece);
    signs.push_back(
        builder.literal(Scalar::ofReal(type, negates ? -1 : 1), shapeOf(piece)[op.getAxis()]));
  }
  builder.absorb(op, pieces);
  const Value factors =
      broadcastAlong(builder, builder.concat(signs, 0), op.getAxis(), shapeOf(op));
  return builder.map(Kind::Mul, {builder.concat(pieces, op.getAxis()), factors});
}

/// Neighbouring slices of one tensor, in order, are one slice of it.
Value joinSlices(Builder &builder, ConcatOp op) {
  auto first = op.getOperand(0).getDefiningOp<SliceOp>();
  if (!first || first.getSteps()[op.getAxis()] != 1)
    return {};
  Axes starts = first.getStarts().vec();
  for (const Value piece : op.getInputs()) {
    auto slice = piece.getDefiningOp<SliceOp>();
    if (!slice || slice.getInput() != first.getInput() || slice.getSteps() != first.getSteps() ||
        !slice.getStarts().equals(starts))
      return {};
    starts[op.getAxis()] += shapeOf(piece)[op.getAxis()];
  }
  return builder.slice(first.getInput(), first.getStarts(), first.getSteps(), shapeOf(op));
}

/// A large literal beside one other piece is padding. As a piece, every element of it would be
/// copied from one.
Value padWithLiteral(Builder &builder, ConcatOp op) {
  constexpr int64_t leastElements = 4096;
  for (const int own : {0, 1}) {
    const Value piece = op.getOperand(own);
    const std::optional<Scalar> value = literalOf(piece);
    if (!value || op.getNumOperands() != 2 || countOf(piece) < leastElements)
      continue;
    ir::Pad pad{Axes(rankOf(piece)), Axes(rankOf(piece)), *value};
    (own == 0 ? pad.low : pad.high)[op.getAxis()] = shapeOf(piece)[op.getAxis()];
    return builder.create(pad, op.getOperand(1 - own), dtypeOf(piece), shapeOf(op));
  }
  return {};
}

Value simplifyConcat(Builder &builder, ConcatOp op) {
  if (op.getNumOperands() == 1)
    return op.getOperand(0);
  if (const Value joined = joinSlices(builder, op))
    return joined;
  const std::optional<Scalar> first = literalOf(op.getOperand(0));
  if (first && llvm::all_of(op.getInputs(), [&](Value piece) { return literalOf(piece) == first; }))
    return builder.literal(*first, shapeOf(op));
  if (const Value padded = padWithLiteral(builder, op))
    return padded;
  constexpr unsigned maxPieces = 16;
  SmallVector<Value> pieces;
  for (const Value piece : op.getInputs()) {
    auto inner = piece.getDefiningOp<ConcatOp>();
    if (inner && inner.getAxis() == op.getAxis() && piece.hasOneUse() &&
        inner.getNumOperands() + op.getNumOperands() <= maxPieces)
      llvm::append_range(pieces, inner.getInputs());
    else
      pieces.push_back(piece);
  }
  return pieces.size() > op.getNumOperands() ? builder.concat(pieces, op.getAxis())
                                             : sinkNegations(builder, op);
}

/// A gather by start, start + step and so on is a slice.
Value simplifyGather(Builder &builder, Constants &constants, GatherOp op) {
  const int64_t axis = op.getAxis();
  const Value line = skipBroadcast(op.getIndices());
  const std::optional<Scalar> single = literalOf(line);
  if (!single && countOf(line) != shapeOf(line)[axis])
    return {};
  const std::optional<Array> indices = single ? filledArray(*single, {}) : constants.read(line);
  if (!indices)
    return {};
  const auto at = [&](int64_t i) { return Scalar::at(*indices, i).integer(); };
  for (int64_t i = 0; i < indices->size(); ++i)
    if (at(i) < 0 || at(i) >= shapeOf(op.getData())[axis] ||
        (i > 1 && at(i) - at(i - 1) != at(1) - at(0)))
      return {};
  const int64_t step = indices->size() > 1 ? at(1) - at(0) : 0;
  const Value picked = step == 0
                           ? builder.sliceAxis(op.getData(), axis, at(0), 1)
                           : builder.sliceAxis(op.getData(), axis, at(0), indices->size(), step);
  return builder.broadcast(picked, shapeOf(op));
}

/// Moves a Pad of the spatial axes, with what the window pads with anyway, into the window.
template <typename Primitive> Value foldPad(Builder &builder, Operation *op, ir::Combine combine) {
  auto transpose = op->getOperand(0).getDefiningOp<TransposeOp>();
  auto pad = (transpose ? transpose->getOperand(0) : op->getOperand(0)).getDefiningOp<PadOp>();
  const DType type = dtypeOf(op->getResult(0));
  if (!pad || toScalar(pad.getValue(), type).real() != ir::identityOf(combine, type).real())
    return {};
  const Axes order =
      transpose ? transpose.getPermutation().vec() : identityPermutation(rankOf(pad));
  for (const int64_t axis : {order.front(), order.back()})
    if (shapeOf(pad)[axis] != shapeOf(pad.getInput())[axis])
      return {};
  auto primitive = std::get<Primitive>(*primitiveOf(op));
  for (size_t axis = 0; axis < primitive.window.size(); ++axis) {
    primitive.window[axis].padLow += pad.getLow()[order[axis + 1]];
    primitive.window[axis].padHigh += pad.getHigh()[order[axis + 1]];
  }
  SmallVector<Value> operands(op->getOperands());
  operands.front() = builder.transpose(pad.getInput(), order);
  builder.absorb(pad, pad.getInput());
  return builder.create(primitive, operands, type, shapeOf(op->getResult(0)));
}

/// A contraction over one element is an outer product.
Value simplifyContract(Builder &builder, ContractOp op) {
  if (shapeOf(op.getLhs()).back() != 1)
    return {};
  Shape row = shapeOf(op).vec();
  std::fill(row.begin() + rankOf(op.getRhs()) - 2, row.end() - 1, 1);
  return builder.map(Kind::Mul,
                     {builder.broadcast(op.getLhs(), shapeOf(op)),
                      builder.broadcast(builder.reshape(op.getRhs(), row), shapeOf(op))});
}

Value simplifyOp(Builder &builder, Constants &constants, Operation *op) {
  const Value result = op->getResult(0);
  if (isa<LiteralOp>(op))
    return {};
  if (isEmpty(result))
    return builder.literal({dtypeOf(result)}, shapeOf(result));
  if (llvm::any_of(op->getOperands(), isEmpty))
    return dropEmptyOperands(builder, op);
  if (countOf(result) == 1 && !isStorageOnly(dtypeOf(result)))
    if (const std::optional<Array> array = constants.read(result))
      return builder.literal(Scalar::at(*array, 0), shapeOf(result));
  if (isKind(op, {Kind::Barrier}) && constants.contains(result))
    return op->getOperand(0);
  if (isView(op))
    if (const Value folded = builder.foldView(op))
      return folded;
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([&](MapOp op) { return simplifyMap(builder, op); })
      .Case([&](SliceOp op) { return simplifySlice(builder, op); })
      .Case([&](ConcatOp op) { return simplifyConcat(builder, op); })
      .Case([&](GatherOp op) { return simplifyGather(builder, constants, op); })
      .Case([&](ContractOp op) { return simplifyContract(builder, op); })
      .Case([&](ConvolveOp op) { return foldPad<ir::Convolve>(builder, op, ir::Combine::Sum); })
      .Case([&](PoolOp op) { return foldPad<ir::Pool>(builder, op, op.getCombine()); })
      .Case<PadOp, ReduceOp>([](auto op) {
        return op.getInput().getType() == op.getType() ? Value(op.getInput()) : Value();
      })
      .Default([](Operation *) { return Value(); });
}

/// Replaces control flow whose first condition is a literal.
mlir::LogicalResult resolveControl(Operation *op, mlir::PatternRewriter &rewriter) {
  const std::optional<Scalar> condition =
      isa<IfOp, WhileOp>(op) ? literalOf(op->getOperand(0)) : std::nullopt;
  if (!condition || (isa<WhileOp>(op) && condition->bits != 0))
    return mlir::failure();
  if (isa<WhileOp>(op)) {
    rewriter.replaceOp(op, op->getOperands());
    return mlir::success();
  }
  mlir::Block &taken = op->getRegion(condition->bits != 0 ? 0 : 1).front();
  Operation *yield = taken.getTerminator();
  rewriter.inlineBlockBefore(&taken, op);
  rewriter.replaceOp(op, yield->getOperands());
  rewriter.eraseOp(yield);
  return mlir::success();
}

} // namespace

void simplify(FuncOp function) {
  removeDeadOps(function);
  mergeEqualOps(function);
  if (rewriteGreedily(function, simplifyOp, resolveControl))
    mergeEqualOps(function);
}

} // namespace quadrel::compiler::graph
