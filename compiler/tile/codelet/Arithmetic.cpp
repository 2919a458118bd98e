#include "compiler/tile/codelet/Arithmetic.hpp"

#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include <cmath>
#include <numbers>

namespace quadrel::compiler::codelet {
namespace {

namespace arith = mlir::arith;
namespace math = mlir::math;
using ir::Pointwise;

Val zeroLike(const Val &value) { return value.isFloat() ? value.real(0) : value.integer(0); }

/// To f32, with the last bit set if that is inexact, so that rounding again does no harm.
Val roundToOdd(const Val &wide) {
  mlir::Builder &types = wide.builder();
  const Val near = wide.cast<arith::TruncFOp>(types.getF32Type());
  const Val back = near.cast<arith::ExtFOp>(types.getF64Type());
  const Val bits = near.cast<arith::BitcastOp>(types.getI32Type());
  const Val towardsZero =
      select(wide.apply<math::AbsFOp>() < back.apply<math::AbsFOp>(), bits + -1, bits);
  return select(back.compare(arith::CmpFPredicate::ONE, wide), towardsZero | bits.integer(1), bits)
      .cast<arith::BitcastOp>(types.getF32Type());
}

Val saturate(const Val &value, DType to) {
  const mlir::Type type = carrierOf(value.builder().getContext(), to);
  const bool isSigned = isSignedInteger(to);
  const double end = std::ldexp(1.0, static_cast<int>(8 * sizeOf(to)) - static_cast<int>(isSigned));
  const Val lowest = value.real(isSigned ? -end : 0);
  const Val inRange = value < value.real(end);
  const Val safe = select(inRange, select(value < lowest, lowest, value), value.real(0));
  const Val whole = isSigned ? safe.cast<arith::FPToSIOp>(type) : safe.cast<arith::FPToUIOp>(type);
  return select(inRange | isNaN(value), whole,
                whole.integer(static_cast<int64_t>(Scalar::highest(to).bits)));
}

Val convertToFloat(const Val &value, DType from, DType to) {
  const bool wide = to == DType::F64 || (isHalf(to) && sizeOf(from) >= 4 && from != DType::F32);
  const mlir::Type type = carrierOf(value.builder().getContext(), wide ? DType::F64 : DType::F32);
  Val result = value;
  if (!isFloat(from))
    result = isSignedInteger(from) ? value.cast<arith::SIToFPOp>(type)
                                   : value.cast<arith::UIToFPOp>(type);
  else if (value.element() != type)
    result = wide ? value.cast<arith::ExtFOp>(type) : value.cast<arith::TruncFOp>(type);
  return isHalf(to) ? fromStorage(toStorage(wide ? roundToOdd(result) : result, to), to) : result;
}

/// A tie, and a NaN in `b`, give `b`.
Val extreme(bool greatest, const Val &a, const Val &b, DType type) {
  return select((greatest ? isLess(b, a, type) : isLess(a, b, type)) | isNaN(a), a, b);
}

Val divide(Pointwise op, const Val &a, const Val &b, DType type) {
  const Val zero = a.integer(0);
  const Val byZero = b.equals(zero);
  if (!isSignedInteger(type)) {
    const Val safe = select(byZero, a.integer(1), b);
    return select(byZero, zero, op == Pointwise::Div ? a / safe : a.apply<arith::RemUIOp>(safe));
  }
  // The lowest value divided by -1 would trap.
  const Val special = byZero | b.equals(a.integer(-1));
  const Val safe = select(special, a.integer(1), b);
  return op == Pointwise::Div ? select(special, a * b, a.apply<arith::DivSIOp>(safe))
                              : a.apply<arith::RemSIOp>(safe);
}

Val shift(Pointwise op, const Val &a, const Val &count, DType type) {
  const Val most = a.integer((8 * sizeOf(type)) - 1);
  const Val safe = count.apply<arith::MinUIOp>(most);
  if (op == Pointwise::Shr && isSignedInteger(type))
    return a.apply<arith::ShRSIOp>(safe);
  return select(count.equals(safe),
                op == Pointwise::Shl ? a.apply<arith::ShLIOp>(safe) : a.apply<arith::ShRUIOp>(safe),
                a.integer(0));
}

/// The kinds from Floor to GeluTanh. MLIR's polynomials serve the common ones in f32.
Val realFunction(Emitter &emit, Pointwise op, const Val &x) {
  const bool single = x.element().isF32();
  const auto one = [&] { return x.real(1); };
  switch (op) {
  case Pointwise::Floor:
    return x.apply<math::FloorOp>();
  case Pointwise::Ceil:
    return x.apply<math::CeilOp>();
  case Pointwise::Round:
    return x.apply<math::RoundEvenOp>();
  case Pointwise::Sqrt:
    return x.apply<math::SqrtOp>();
  case Pointwise::Rsqrt:
    return one() / x.apply<math::SqrtOp>();
  case Pointwise::Exp:
    return single ? x.apply<math::ExpOp>() : emit.callLibrary("exp", {x});
  case Pointwise::Tanh:
    return single ? x.apply<math::TanhOp>() : emit.callLibrary("tanh", {x});
  case Pointwise::Erf:
    return single ? x.apply<math::ErfOp>() : emit.callLibrary("erf", {x});
  case Pointwise::Sigmoid:
    return one() / (one() + realFunction(emit, Pointwise::Exp, x.apply<arith::NegFOp>()));
  case Pointwise::Gelu: {
    const Val scaled = x * x.real(-1 / std::numbers::sqrt2);
    return x * x.real(0.5) *
           (single ? one() - scaled.apply<math::ErfOp>() : emit.callLibrary("erfc", {scaled}));
  }
  case Pointwise::GeluTanh:
    return x * realFunction(emit, Pointwise::Sigmoid,
                            x.real(2 * std::sqrt(2 / std::numbers::pi)) *
                                (x + (x.real(0.044715) * x * x * x)));
  default:
    return emit.callLibrary(ir::toString(op), {x});
  }
}

Val unary(Emitter &emit, Pointwise op, const Val &x, DType type, DType result) {
  const Val zero = zeroLike(x);
  switch (op) {
  case Pointwise::Neg:
    return x.isFloat() ? x.apply<arith::NegFOp>() : zero - x;
  case Pointwise::Abs:
    return x.isFloat() ? x.apply<math::AbsFOp>() : select(isLess(x, zero, type), zero - x, x);
  case Pointwise::Sign: {
    const Val one = x.isFloat() ? x.real(1) : x.integer(1);
    return select(isLess(zero, x, type), one,
                  select(isLess(x, zero, type), zero - one, select(isNaN(x), x, zero)));
  }
  case Pointwise::Relu:
    return select(isLess(x, zero, type), zero, x);
  case Pointwise::Not:
    return ~x;
  case Pointwise::Convert:
    return convert(x, type, result);
  case Pointwise::Bitcast:
    return fromStorage(
        toStorage(x, type).cast<arith::BitcastOp>(storageOf(x.builder().getContext(), result)),
        result);
  default:
    return realFunction(emit, op, x);
  }
}

Val binary(Emitter &emit, Pointwise op, const Val &a, const Val &b, DType type) {
  switch (op) {
  case Pointwise::Add:
    return a + b;
  case Pointwise::Sub:
    return a - b;
  case Pointwise::Mul:
    return a * b;
  case Pointwise::Div:
    return a.isFloat() ? a / b : divide(op, a, b, type);
  case Pointwise::Rem:
    return a.isFloat() ? emit.callLibrary("fmod", {a, b}) : divide(op, a, b, type);
  case Pointwise::Pow:
    return emit.callLibrary("pow", {a, b});
  case Pointwise::Min:
  case Pointwise::Max:
    return extreme(op == Pointwise::Max, a, b, type);
  case Pointwise::And:
    return a & b;
  case Pointwise::Or:
    return a | b;
  case Pointwise::Xor:
    return a ^ b;
  case Pointwise::Eq:
    return a.equals(b);
  case Pointwise::Ne:
    return ~a.equals(b);
  case Pointwise::Lt:
    return isLess(a, b, type);
  case Pointwise::Le:
    return isLess(a, b, type) | a.equals(b);
  default:
    return shift(op, a, b, type);
  }
}

} // namespace

Val apply(Emitter &emit, Pointwise op, const Vals &operands, DType operand, DType result) {
  if (op == Pointwise::Select)
    return select(operands[0], operands[1], operands[2]);
  return operands.size() == 1 ? unary(emit, op, operands[0], operand, result)
                              : binary(emit, op, operands[0], operands[1], operand);
}

Val convert(const Val &value, DType from, DType to) {
  if (to == DType::Bool)
    return ~value.equals(zeroLike(value));
  if (isFloat(to))
    return convertToFloat(value, from, to);
  if (isFloat(from))
    return saturate(value, to);
  const mlir::Type type = carrierOf(value.builder().getContext(), to);
  if (type == value.element())
    return value;
  if (sizeOf(to) < sizeOf(from))
    return value.cast<arith::TruncIOp>(type);
  return isSignedInteger(from) ? value.cast<arith::ExtSIOp>(type)
                               : value.cast<arith::ExtUIOp>(type);
}

Val isLess(const Val &a, const Val &b, DType type) {
  return a.isFloat() || isSignedInteger(type) ? a < b : a.compare(arith::CmpIPredicate::ult, b);
}

Val isNaN(const Val &value) {
  return value.isFloat() ? value.compare(arith::CmpFPredicate::UNO, value)
                         : value.compare(arith::CmpIPredicate::ne, value);
}

Val multiplyAdd(const Val &a, const Val &b, const Val &c) {
  return a.isFloat() ? a.apply<mlir::vector::FMAOp>(b, c) : (a * b) + c;
}

Val combine(ir::Combine kind, const Val &earlier, const Val &later, DType type) {
  switch (kind) {
  case ir::Combine::Product:
    return earlier * later;
  case ir::Combine::Min:
  case ir::Combine::Max:
    return extreme(kind == ir::Combine::Max, earlier, later, type);
  case ir::Combine::Replace:
    return later;
  default:
    return earlier + later;
  }
}

Val combineLanes(ir::Combine kind, Val vector, DType type) {
  for (int64_t distance = lanes / 2; distance > 0; distance /= 2) {
    const Val swapped = shuffle(vector, vector, [&](int64_t lane) { return lane ^ distance; });
    vector = combine(kind, vector, swapped, type);
  }
  return vector;
}

Val firstLane(const Val &vector) {
  return {vector.builder(),
          mlir::vector::ExtractOp::create(vector.builder(), vector.value(), int64_t{0})};
}

} // namespace quadrel::compiler::codelet
