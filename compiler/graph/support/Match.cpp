#include "compiler/graph/support/Match.hpp"

namespace quadrel::compiler::graph {

std::optional<Scalar> literalOf(Value value) {
  auto literal = value.getDefiningOp<LiteralOp>();
  return literal ? std::optional(toScalar(literal.getValue(), dtypeOf(value))) : std::nullopt;
}

std::optional<double> realOf(Value value) {
  const std::optional<Scalar> scalar = literalOf(value);
  return scalar && isFloat(scalar->type) ? std::optional(scalar->real()) : std::nullopt;
}

MapOp mapOf(Value value, Kind kind) {
  auto map = value.getDefiningOp<MapOp>();
  return map && map.getKind() == kind ? map : MapOp();
}

bool isKind(Operation *op, std::initializer_list<Kind> kinds) {
  return isa<MapOp>(op) && llvm::is_contained(kinds, cast<MapOp>(op).getKind());
}

bool isComparison(Kind kind) {
  return kind == Kind::Eq || kind == Kind::Ne || kind == Kind::Lt || kind == Kind::Le;
}

Value skipReshapes(Value value) {
  while (auto reshape = value.getDefiningOp<ReshapeOp>())
    value = reshape.getInput();
  return value;
}

Value skipBroadcast(Value value) {
  auto broadcast = value.getDefiningOp<BroadcastOp>();
  return broadcast ? broadcast.getInput() : value;
}

SmallVector<Operation *> peelViews(Value &value) {
  SmallVector<Operation *> views;
  for (; isView(value.getDefiningOp()); value = views.back()->getOperand(0))
    views.push_back(value.getDefiningOp());
  std::ranges::reverse(views);
  return views;
}

Value widenedFrom(Value value) {
  MapOp convert = mapOf(skipReshapes(value), Kind::Convert);
  if (convert && dtypeOf(value) == DType::F32 && isHalf(dtypeOf(convert.getOperand(0))))
    return convert.getOperand(0);
  return {};
}

mlir::OpOperand *soleUse(Value value) {
  while (value.hasOneUse()) {
    mlir::OpOperand &use = *value.use_begin();
    if (use.getOwner()->getBlock() != value.getParentBlock())
      break;
    if (!isa<ReshapeOp>(use.getOwner()))
      return &use;
    value = use.getOwner()->getResult(0);
  }
  return nullptr;
}

std::optional<Scaled> scaledOf(Value value) {
  if (MapOp quotient = mapOf(value, Kind::Div))
    if (const std::optional<double> divisor = realOf(quotient.getOperand(1)))
      return Scaled{quotient.getOperand(0), 1 / *divisor};
  if (MapOp product = mapOf(value, Kind::Mul))
    for (const unsigned side : {0, 1})
      if (const std::optional<double> factor = realOf(product.getOperand(1 - side)))
        return Scaled{product.getOperand(side), *factor};
  return std::nullopt;
}

bool isRoundingOf(double literal, double exact, DType type) {
  // A few units in the last place: a constant may be the product of several rounded ones.
  const int digits = type == DType::F16    ? 10
                     : type == DType::BF16 ? 7
                     : type == DType::F32  ? 21
                                           : 50;
  return std::abs(literal - exact) <= std::ldexp(std::abs(exact), -digits);
}

double largestFinite(DType floatType) {
  return Scalar{floatType, Scalar::highest(floatType).bits - 1}.real();
}

} // namespace quadrel::compiler::graph
