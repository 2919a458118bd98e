// Finds layer norm, RMS norm and softmax where they are spelled out, over any axes.

#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"

namespace quadrel::compiler::graph {
namespace {

/// Looks through casts from one float type to another, and through reshapes.
Value skipCasts(Value value) {
  while (true) {
    value = skipReshapes(value);
    MapOp convert = mapOf(value, Kind::Convert);
    if (!convert || !isFloat(dtypeOf(value)) || !isFloat(dtypeOf(convert.getOperand(0))))
      return value;
    value = convert.getOperand(0);
  }
}

bool holdsSame(Value a, Value b) {
  const auto source = [](Value x) { return skipReshapes(widenedFrom(x) ? widenedFrom(x) : x); };
  return shapeOf(a) == shapeOf(b) && source(a) == source(b);
}

/// A value with one element for each row, and the shape from which it was broadcast over the rows.
struct Statistic {
  Value value;
  Dims shape;

  explicit operator bool() const { return bool(value); }
  Statistic from(Value other) const { return {other ? skipCasts(other) : other, shape}; }

  /// The operand of a map of one operand.
  Statistic under(Kind kind) const {
    MapOp map = value ? mapOf(value, kind) : MapOp();
    return from(map ? map.getOperand(0) : Value());
  }

  /// The rows that were reduced to this.
  Value reducedBy(ir::Combine combine) const {
    auto reduce = value ? value.getDefiningOp<ReduceOp>() : ReduceOp();
    return reduce && reduce.getCombine() == combine && shapeOf(reduce) == shape ? reduce.getInput()
                                                                                : Value();
  }

  Value averaged() const {
    const std::optional<Scaled> scaled = value ? scaledOf(value) : std::nullopt;
    if (!scaled)
      return reducedBy(ir::Combine::Mean);
    const Value rows = from(scaled->value).reducedBy(ir::Combine::Sum);
    const bool isMean =
        rows && isRoundingOf(scaled->factor, static_cast<double>(countOf(value)) / countOf(rows),
                             dtypeOf(value));
    return isMean ? rows : Value();
  }
};

Statistic statisticOf(Value broadcast) {
  const Value narrow = skipBroadcast(broadcast);
  return narrow == broadcast ? Statistic() : Statistic{skipCasts(narrow), shapeOf(narrow)};
}

/// The x of x - broadcast(statistic), where `rowsOf` gives x back from the statistic.
Value shiftedFrom(Value difference, Dims shape, llvm::function_ref<Value(Statistic)> rowsOf) {
  MapOp sub = mapOf(widenedFrom(difference) ? widenedFrom(difference) : difference, Kind::Sub);
  if (!sub || shapeOf(sub) != shapeOf(difference))
    return {};
  const Statistic shift = statisticOf(sub.getOperand(1));
  const Value rows = shift && shift.shape == shape ? rowsOf(shift) : Value();
  return rows && holdsSame(rows, sub.getOperand(0)) ? sub.getOperand(0) : Value();
}

/// Builds a composite of the last axis over the axes that are 1 in `reduced`.
Value buildOverRows(Builder &builder, const ir::Op &composite, Value x, Dims reduced, MapOp root,
                    Value weight = {}) {
  builder.absorb(root, {x, weight ? weight : x});
  Axes order = identityPermutation(rankOf(x));
  const auto firstReduced = std::stable_partition(
      order.begin(), order.end(), [&](int64_t axis) { return reduced[axis] == shapeOf(x)[axis]; });
  const Value moved = builder.transpose(x, order);
  Shape rows = shapeOf(moved).take_front(firstReduced - order.begin()).vec();
  rows.push_back(countOf(x) / productOf(reduced));
  const Value result = builder.create(composite, builder.reshape(moved, rows), dtypeOf(x), rows);
  return builder.transpose(
      builder.reshape(builder.convert(result, dtypeOf(root.getResult())), shapeOf(moved)),
      inverseOf(order));
}

/// The y, where multiplying (or dividing) by `factor` divides by the square root of y.
Statistic radicandOf(Statistic factor, bool divides) {
  if (divides)
    return factor.under(Kind::Sqrt);
  MapOp reciprocal = factor ? mapOf(factor.value, Kind::Div) : MapOp();
  if (reciprocal && realOf(reciprocal.getOperand(0)) == 1.0)
    return factor.from(reciprocal.getOperand(1)).under(Kind::Sqrt);
  return factor.under(Kind::Rsqrt);
}

/// Whether it is the mean of x * x.
bool isMeanSquare(Statistic statistic, Value x) {
  const Value squares = statistic.averaged();
  MapOp square = squares ? mapOf(squares, Kind::Mul) : MapOp();
  return square && holdsSame(square.getOperand(0), x) && holdsSame(square.getOperand(1), x);
}

/// Whether it is mean(x * x) - mean(x) * mean(x), perhaps kept from falling below 0, as in Flax.
bool isVarianceByMoments(Statistic variance, Value x) {
  if (const Statistic unclamped = variance.under(Kind::Relu))
    variance = unclamped;
  MapOp difference = mapOf(variance.value, Kind::Sub);
  MapOp square =
      difference ? mapOf(variance.from(difference.getOperand(1)).value, Kind::Mul) : MapOp();
  if (!square || square.getOperand(0) != square.getOperand(1))
    return false;
  const Value rows = variance.from(square.getOperand(0)).averaged();
  return rows && holdsSame(rows, x) && isMeanSquare(variance.from(difference.getOperand(0)), x);
}

/// `root` is x times, or over, `factor`, and perhaps times `weight` as well.
Value recogniseNorm(Builder &builder, MapOp root, Value x, Value factor, Value weight = {}) {
  Statistic variance = radicandOf(statisticOf(factor), root.getKind() == Kind::Div);
  if (!variance)
    return {};
  double epsilon = 0;
  if (MapOp sum = mapOf(variance.value, Kind::Add)) {
    const unsigned side = realOf(sum.getOperand(0)) ? 0 : 1;
    epsilon = realOf(sum.getOperand(side)).value_or(-1);
    variance = variance.from(sum.getOperand(1 - side));
  }
  const Value uncentred = shiftedFrom(x, variance.shape, std::mem_fn(&Statistic::averaged));
  if (!(epsilon >= 0) ||
      !(isMeanSquare(variance, x) || (uncentred && isVarianceByMoments(variance, uncentred))))
    return {};
  const Value norm = buildOverRows(builder, ir::Norm{epsilon, bool(uncentred)},
                                   uncentred ? uncentred : x, variance.shape, root, weight);
  return weight ? builder.map(Kind::Mul, {norm, weight}) : norm;
}

/// Flax and Keras multiply the weight into the factor before they apply that.
Value recogniseScaledNorm(Builder &builder, MapOp root, Value x, Value factor) {
  if (const Value norm = recogniseNorm(builder, root, x, factor))
    return norm;
  if (MapOp product = mapOf(factor, Kind::Mul))
    for (const unsigned side : {0, 1})
      if (const Value norm = recogniseNorm(builder, root, x, product.getOperand(side),
                                           product.getOperand(1 - side)))
        return norm;
  return {};
}

Value recogniseSoftmax(Builder &builder, MapOp root) {
  MapOp powers = mapOf(root.getOperand(0), Kind::Exp);
  const Statistic sum = statisticOf(root.getOperand(1));
  const Value summed = sum.reducedBy(ir::Combine::Sum);
  if (!powers || !summed || !holdsSame(summed, powers))
    return {};
  const Value x = shiftedFrom(powers.getOperand(0), sum.shape,
                              [](Statistic shift) { return shift.reducedBy(ir::Combine::Max); });
  return x ? buildOverRows(builder, ir::Softmax{}, x, sum.shape, root) : Value();
}

/// These composites compute in f32 whatever they read, and the cast after them will be fused.
Value readHalves(Builder &builder, Constants &constants, Operation *composite) {
  const Value x = composite->getOperand(0);
  const Value half = widenedFrom(x);
  if (!half || constants.contains(x))
    return {};
  return builder.convert(
      builder.recreate(composite, builder.reshape(half, shapeOf(x)), dtypeOf(half)), DType::F32);
}

Value recognise(Builder &builder, Constants &constants, Operation *op) {
  if (isa<NormOp, SoftmaxOp>(op))
    return readHalves(builder, constants, op);
  auto map = dyn_cast<MapOp>(op);
  if (!map || !isFloat(dtypeOf(map.getResult())) ||
      (map.getKind() != Kind::Div && map.getKind() != Kind::Mul))
    return {};
  const Value a = map.getOperand(0);
  const Value b = map.getOperand(1);
  if (map.getKind() == Kind::Div) {
    const Value norm = recogniseNorm(builder, map, a, b);
    return norm ? norm : recogniseSoftmax(builder, map);
  }
  const Value norm = recogniseScaledNorm(builder, map, a, b);
  return norm ? norm : recogniseScaledNorm(builder, map, b, a);
}

} // namespace

void recogniseNorms(FuncOp function) { rewriteGreedily(function, recognise); }

} // namespace quadrel::compiler::graph
