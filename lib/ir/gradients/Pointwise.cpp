#include "lib/ir/gradients/Backward.hpp"

#include <cmath>
#include <numbers>

namespace quadrel::ir {
namespace {

using enum Pointwise;

Value rsqrt(Value x) { return unary(Rsqrt, x); }

Value geluSlope(Value x) {
  const Value density = exp(x * x * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  return ((unary(Erf, x / std::numbers::sqrt2) + 1) * 0.5) + (x * density);
}

Value geluTanhSlope(Value x) {
  constexpr double cubic = 0.044715;
  constexpr double factor = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  // Beyond this the slope is 0 or 1 in every type, and the powers of x could overflow.
  x = clamp(x, -30, 30);
  const Value t = unary(Tanh, x * ((x * x * cubic) + 1) * factor);
  return ((t + 1) + (x * (1 - (t * t)) * ((x * x * (3 * cubic)) + 1) * factor)) * 0.5;
}

/// The cotangent of x, for y = f(x) with the cotangent g. None where f is a step.
std::optional<Value> throughUnary(Pointwise f, Value x, Value y, Value g) {
  switch (f) {
  case Convert:
  case Barrier:
    return g;
  case Neg:
    return -g;
  case Abs:
    return g * unary(Sign, x);
  case Relu:
    return where(atMost(y, 0), 0, g);
  case Sqrt:
    return g / (y * 2);
  case Rsqrt:
    return g * y * y * y * -0.5;
  case Exp:
    return g * y;
  case Expm1:
    return g * exp(x);
  case Log:
    return g / x;
  case Log1p:
    return g / (x + 1);
  case Sin:
    return g * unary(Cos, x);
  case Cos:
    return -g * unary(Sin, x);
  case Tan:
    return g * ((y * y) + 1);
  case Asin:
    return g * rsqrt((1 - x) * (1 + x));
  case Acos:
    return -g * rsqrt((1 - x) * (1 + x));
  case Atan:
    return g / ((x * x) + 1);
  case Sinh:
    return g * unary(Cosh, x);
  case Cosh:
    return g * unary(Sinh, x);
  case Tanh:
    return g * (1 - (y * y));
  case Asinh:
    return g * rsqrt((x * x) + 1);
  case Acosh:
    return g * rsqrt((x - 1) * (x + 1));
  case Atanh:
    return g / ((1 - x) * (1 + x));
  case Erf:
    return g * exp(-x * x) * (2 * std::numbers::inv_sqrtpi);
  case Sigmoid:
    return g * y * (1 - y);
  case Gelu:
    return g * geluSlope(x);
  case GeluTanh:
    return g * geluTanhSlope(x);
  default:
    return std::nullopt;
  }
}

/// The cotangents of a and b, for y = f(a, b).
std::pair<Value, Value> throughBinary(Pointwise f, Value a, Value b, Value y, Value g) {
  switch (f) {
  case Add:
    return {g, g};
  case Sub:
    return {g, -g};
  case Mul:
    return {g * b, g * a};
  case Div:
    return {g / b, -g * (y / b)};
  case Rem:
    return {g, -g * round((a - y) / b)};
  case Pow:
    // The formulas give NaN for a^0 at a = 0, and for 0^b, which are both constant.
    return {where(equal(b, 0), 0, g * b * binary(Pow, a, b - 1)),
            where(equal(a, 0) & atMost(0, b), 0, g * y * log(a))};
  default: {
    const Value share = where(equal(a, b), g * 0.5, g);
    const auto [low, high] = f == Max ? std::pair(a, b) : std::pair(b, a);
    return {where(less(low, high), 0, share), where(less(high, low), 0, share)};
  }
  }
}

} // namespace

void differentiate(const Map &op, const Backward &node) {
  const Value g = widen(node.cotangent());
  if (op.kind == Select) {
    node.give(1, where(node.in(0), g, 0));
    node.give(2, where(node.in(0), 0, g));
  } else if (arity(op.kind) == 2) {
    const auto [first, second] =
        throughBinary(op.kind, widen(node.in(0)), widen(node.in(1)), widen(node.out()), g);
    node.give(0, first);
    node.give(1, second);
  } else if (const auto cotangent =
                 throughUnary(op.kind, widen(node.in(0)), widen(node.out()), g)) {
    node.give(0, *cotangent);
  }
}

} // namespace quadrel::ir
