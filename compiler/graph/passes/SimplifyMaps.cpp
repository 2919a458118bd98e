#include "compiler/graph/passes/SimplifyMaps.hpp"

#include "compiler/graph/support/Constants.hpp"
#include "compiler/graph/support/Match.hpp"
#include "lib/ir/reference/Evaluate.hpp"

namespace quadrel::compiler::graph {
namespace {

/// Compares bits, so it tells the two zeros apart.
bool isLiteral(Value value, double real) {
  const std::optional<Scalar> scalar = literalOf(value);
  return scalar && *scalar == Scalar::ofReal(scalar->type, real);
}

Value foldLiterals(Builder &builder, MapOp op) {
  std::vector<Array> operands;
  for (const Value input : op.getInputs()) {
    const std::optional<Scalar> scalar = literalOf(input);
    if (!scalar)
      return {};
    operands.push_back(filledArray(*scalar, {}));
  }
  const ir::Node node{ir::Map{op.getKind()}, {}, {{dtypeOf(op.getResult()), {}}}};
  return builder.literal(Scalar::at(ir::evaluate(node, operands).front(), 0), shapeOf(op));
}

/// Work is done once along an axis on which every operand is stretched.
Value sinkBroadcasts(Builder &builder, MapOp op) {
  Shape narrow(rankOf(op), 1);
  for (const Value input : op.getInputs())
    if (!literalOf(input))
      for (const auto [extent, own] : llvm::zip(narrow, shapeOf(skipBroadcast(input))))
        extent = std::max(extent, own);
  if (Dims(narrow) == shapeOf(op))
    return {};
  SmallVector<Value> operands;
  for (const Value input : op.getInputs()) {
    const std::optional<Scalar> scalar = literalOf(input);
    operands.push_back(scalar ? builder.literal(*scalar, narrow)
                              : builder.broadcast(skipBroadcast(input), narrow));
  }
  const Value result =
      builder.create(ir::Map{op.getKind()}, operands, dtypeOf(op.getResult()), narrow);
  return builder.broadcast(result, shapeOf(op));
}

/// Whether a second conversion gives the same from either type.
bool isLossless(DType from, DType to) {
  if (from == DType::Bool)
    return true;
  const bool sameFamily = isFloat(from) ? isFloat(to) : isInteger(to);
  return sameFamily && sizeOf(to) > sizeOf(from) && (!isSignedInteger(from) || isSignedInteger(to));
}

Value simplifyConvert(Builder &builder, Value x, DType type) {
  if (dtypeOf(x) == type)
    return x;
  MapOp first = mapOf(skipReshapes(x), Kind::Convert);
  if (!first || !isLossless(dtypeOf(first.getOperand(0)), dtypeOf(x)))
    return {};
  return builder.reshape(builder.convert(first.getOperand(0), type), shapeOf(x));
}

/// Whether a value is sure to be neither below zero nor -0, as a variance plus an epsilon is.
bool isUnsigned(Value value, int depth = 6) {
  peelViews(value);
  if (const std::optional<double> real = realOf(value))
    return !std::signbit(*real);
  Operation *op = value.getDefiningOp();
  const auto operandsAre = [&] {
    return depth > 0 && llvm::all_of(op->getOperands(),
                                     [&](Value operand) { return isUnsigned(operand, depth - 1); });
  };
  auto map = llvm::dyn_cast_if_present<MapOp>(op);
  if (!map)
    return llvm::isa_and_present<ReduceOp, PoolOp>(op) && operandsAre();
  switch (map.getKind()) {
  case Kind::Abs:
  case Kind::Exp:
    return true;
  case Kind::Pow:
    return realOf(map.getOperand(1)) == 2.0;
  case Kind::Mul:
    return map.getOperand(0) == map.getOperand(1) || operandsAre();
  case Kind::Add:
  case Kind::Div:
  case Kind::Max:
  case Kind::Convert:
    return operandsAre();
  default:
    return false;
  }
}

/// A power of 0.5 or -0.5 is a root, but takes -0 as 0 and -infinity as infinity.
Value asRadicand(Builder &builder, Value x) {
  if (isUnsigned(x))
    return x;
  const double infinity = std::numeric_limits<double>::infinity();
  const Value isLeast = builder.map(Kind::Eq, {x, builder.literalLike(x, -infinity)});
  const Value others = builder.map(Kind::Add, {x, builder.literalLike(x, 0)});
  return builder.map(Kind::Select, {isLeast, builder.literalLike(x, infinity), others});
}

Value simplifyPow(Builder &builder, Value x, double exponent) {
  if (exponent == 0)
    return builder.literalLike(x, 1);
  if (exponent == 1)
    return x;
  if (exponent == 2)
    return builder.map(Kind::Mul, {x, x});
  if (exponent == 3)
    return builder.map(Kind::Mul, {builder.map(Kind::Mul, {x, x}), x});
  if (exponent == -1)
    return builder.map(Kind::Div, {builder.literalLike(x, 1), x});
  if (std::abs(exponent) == 0.5)
    return builder.map(exponent > 0 ? Kind::Sqrt : Kind::Rsqrt, asRadicand(builder, x));
  return {};
}

Value simplifyDiv(Builder &builder, Value x, Value divisor) {
  if (isLiteral(divisor, 1))
    return x;
  // The reciprocal of a power of two is exact; within these bounds it is a normal f16.
  const std::optional<double> real = realOf(divisor);
  int exponent = 0;
  if (real && std::abs(std::frexp(*real, &exponent)) == 0.5 && std::abs(exponent) < 14)
    return builder.map(Kind::Mul, {x, builder.literalLike(x, 1 / *real)});
  return {};
}

Value simplifySelect(Builder &builder, Value condition, Value ifTrue, Value ifFalse) {
  if (const std::optional<Scalar> scalar = literalOf(condition))
    return scalar->bits != 0 ? ifTrue : ifFalse;
  if (ifTrue == ifFalse)
    return ifTrue;
  if (MapOp negation = mapOf(condition, Kind::Not))
    return builder.map(Kind::Select, {negation.getOperand(0), ifFalse, ifTrue});
  return {};
}

/// `x` and `other` are the operands of a commutative op, in either order.
Value simplifyCommutative(Builder &builder, Kind kind, Value x, Value other) {
  const std::optional<Scalar> scalar = literalOf(other);
  if (!scalar)
    return {};
  const DType type = scalar->type;
  switch (kind) {
  case Kind::Add:
    return isLiteral(other, -0.0) ? x : Value();
  case Kind::Mul:
    return isLiteral(other, 1) ? x : Value();
  case Kind::Min:
    return *scalar == Scalar::highest(type) ? x : Value();
  case Kind::Max:
    if (*scalar == Scalar::lowest(type))
      return x;
    return scalar->bits == 0 ? builder.map(Kind::Relu, x) : Value();
  case Kind::And:
    return scalar->bits == 0 ? other : *scalar == Scalar::ofInteger(type, -1) ? x : Value();
  case Kind::Or:
    return scalar->bits == 0 ? x : *scalar == Scalar::ofInteger(type, -1) ? other : Value();
  default:
    return {};
  }
}

Value applyIdentities(Builder &builder, MapOp op) {
  const Kind kind = op.getKind();
  const Value a = op.getOperand(0);
  const Value b = op.getInputs().back();
  switch (kind) {
  case Kind::Convert:
    return simplifyConvert(builder, a, dtypeOf(op.getResult()));
  case Kind::Bitcast:
    // Two that cancel are how a gradient is stopped. On a half they also force a rounding.
    if (MapOp first = mapOf(a, kind);
        first && !isHalf(dtypeOf(op.getResult())) && first.getOperand(0).getType() == op.getType())
      return first.getOperand(0);
    return a.getType() == op.getType() ? a : Value();
  case Kind::Neg:
  case Kind::Not:
    return mapOf(a, kind) ? mapOf(a, kind).getOperand(0) : Value();
  case Kind::Sub:
    return isLiteral(b, 0) ? a : Value();
  case Kind::Div:
    return simplifyDiv(builder, a, b);
  case Kind::Pow:
    return realOf(b) ? simplifyPow(builder, a, *realOf(b)) : Value();
  case Kind::Select:
    return simplifySelect(builder, a, op.getOperand(1), b);
  default:
    const Value simpler = simplifyCommutative(builder, kind, a, b);
    return simpler ? simpler : simplifyCommutative(builder, kind, b, a);
  }
}

} // namespace

Value simplifyMap(Builder &builder, MapOp op) {
  for (const auto rule : {foldLiterals, applyIdentities, sinkBroadcasts})
    if (const Value simpler = rule(builder, op))
      return simpler;
  return {};
}

} // namespace quadrel::compiler::graph
