// Arithmetic, comparisons and conversions, element by element.
#include "lib/ir/lowerings/LowBit.hpp"
#include "stablehlo-import/rules/Rules.hpp"

#include <numbers>

namespace quadrel::stablehlo {
namespace {

using namespace ir;

template <Pointwise Kind> Values direct(Site &site) { return {map(Kind, site.inputs())}; }

/// On bools, a sum is an or and a product is an and.
template <Pointwise Kind, Pointwise OnBools> Values arithmetic(Site &site) {
  return {map(site.dtype() == DType::Bool ? OnBools : Kind, site.inputs())};
}

/// A formula of several steps, which for a half is worked in f32.
template <Value (*Formula)(Value)> Values widened(Site &site) {
  checkType(site.op.name, site.in(0).dtype(), TypeClass::Float);
  return {convert(Formula(widen(site.in(0))), site.dtype())};
}

Value hasSignBit(Value x) { return less(bitcast(x, signedLike(x.dtype())), 0); }
Value withSignOf(Value x, Value size) { return where(hasSignBit(x), -size, size); }

Value roundAwayFromZero(Value x) {
  const Value whole = floor(abs(x));
  return withSignOf(x, where(atMost(0.5, abs(x) - whole), whole + 1, whole));
}

/// A third is not a float, so one step of Newton's method follows the power.
Value cubeRoot(Value x) {
  const Value size = abs(x);
  const Value rough = binary(Pointwise::Pow, size, 1.0 / 3);
  const Value better = rough - ((rough - (size / (rough * rough))) / 3);
  return withSignOf(x, where(isNan(better), rough, better));
}

Value powerOfTwo(Value x) { return binary(Pointwise::Pow, 2, x); }

/// Exact at the powers of two.
Value binaryLogarithm(Value x) {
  const Value rough = log(x) * std::numbers::log2e;
  return where(equal(powerOfTwo(round(rough)), x), round(rough), rough);
}

Values angle(Site &site) {
  const Value y = widen(site.in(0));
  const Value x = widen(site.in(1));
  const Value slope =
      where(equal(abs(y), abs(x)), convert(unequal(x, 0), x.dtype()), abs(y) / abs(x));
  const Value acute = unary(Pointwise::Atan, slope);
  return {
      convert(withSignOf(y, where(hasSignBit(x), std::numbers::pi - acute, acute)), site.dtype())};
}

/// The primitives may give either of two zeros, and StableHLO takes -0 as the less. A region's
/// scalars and a bound that is constant stay as they are, since rules and passes look for those.
template <Pointwise Kind> Values extreme(Site &site) {
  const Value a = site.in(0);
  const Value b = site.in(1);
  const Value either = binary(Kind, a, b);
  if (!isFloat(a.dtype()) || a.rank() == 0 || splatOf(a) || splatOf(b))
    return {either};
  return {
      where(equal(a, b),
            where(hasSignBit(a), Kind == Pointwise::Max ? b : a, Kind == Pointwise::Max ? a : b),
            either)};
}

Values multiply(Site &site) {
  for (const size_t first : {0, 1})
    if (const std::optional<Value> x = inputOfGelu(site.in(first), site.in(1 - first)))
      return {unary(Pointwise::Gelu, *x)};
  return arithmetic<Pointwise::Mul, Pointwise::And>(site);
}

/// Whether it is a constant, or a choice between two.
bool isCoefficient(Value x) {
  const std::optional<Values> choice = operandsOf(x, Pointwise::Select);
  return choice ? splatOf((*choice)[1]) && splatOf((*choice)[2]) : splatOf(x).has_value();
}

/// A wider type holds the product exactly. The later steps of a polynomial do not need that, and
/// f64 has no wider type.
Values multiplyAdd(Site &site) {
  const auto isEarlierStep = [](Value x) {
    const std::optional<Values> narrowed = operandsOf(x, Pointwise::Convert);
    const std::optional<Values> sum = operandsOf(narrowed ? narrowed->front() : x, Pointwise::Add);
    return sum && operandsOf(sum->front(), Pointwise::Mul) && isCoefficient(sum->back());
  };
  const bool isPolynomial = isCoefficient(site.in(2)) && isEarlierStep(site.in(0));
  const DType type = site.dtype();
  const DType wide = type == DType::F32 && !isPolynomial ? DType::F64 : accumulatorOf(type);
  return {convert(
      (convert(site.in(0), wide) * convert(site.in(1), wide)) + convert(site.in(2), wide), type)};
}

// As in XLA, a quotient by 0 has every bit set, and the remainder is the dividend.

Values divide(Site &site) {
  const Value quotient = site.in(0) / site.in(1);
  if (isFloat(site.dtype()))
    return {quotient};
  return {select(equal(site.in(1), 0), bitsLike(quotient, UINT64_MAX), quotient)};
}

Values remainder(Site &site) {
  const Value rest = site.in(0) % site.in(1);
  return {isFloat(site.dtype()) ? rest : select(equal(site.in(1), 0), site.in(0), rest)};
}

Values power(Site &site) {
  if (isFloat(site.dtype()))
    return direct<Pointwise::Pow>(site);
  const Value base = site.in(0);
  const Value exponent = site.in(1);
  Value result = scalarLike(base, 1);
  Value square = base;
  for (int bit = 0; bit < bitsOf(base.dtype()); ++bit, square = square * square)
    result = where(equal((exponent >> bit) & 1, 0), result, result * square);
  // Only 1 and -1 have whole reciprocals, and each is its own.
  return {isSignedInteger(base.dtype())
              ? where(less(exponent, 0) & unequal(abs(base), 1), 0, result)
              : result};
}

/// A zero keeps its sign.
Values sign(Site &site) {
  const Value x = site.in(0);
  const Value unit = unary(Pointwise::Sign, x);
  return {isFloat(x.dtype()) ? where(equal(x, 0), x, unit) : unit};
}

/// An integer whose order is IEEE's total order of the float.
Value totalOrderKey(Value x) {
  const Value bits = bitcast(x, signedLike(x.dtype()));
  const Value magnitude = constant(*x.function, Scalar::highest(bits.dtype()));
  return where(less(bits, 0), binary(Pointwise::Xor, bits, magnitude), bits);
}

Values compare(Site &site) {
  enum Direction : std::uint8_t { Eq, Ne, Ge, Gt, Le, Lt };
  constexpr int64_t totalOrder = 2;
  const bool isTotal = site.integer("compare_type") == totalOrder && isFloat(site.in(0).dtype());
  const Value a = isTotal ? totalOrderKey(site.in(0)) : site.in(0);
  const Value b = isTotal ? totalOrderKey(site.in(1)) : site.in(1);
  switch (const int64_t direction = site.integer("comparison_direction")) {
  case Eq:
    return {equal(a, b)};
  case Ne:
    return {unequal(a, b)};
  case Ge:
    return {atMost(b, a)};
  case Gt:
    return {less(b, a)};
  case Le:
    return {atMost(a, b)};
  case Lt:
    return {less(a, b)};
  default:
    fail("there is no comparison {}", direction);
  }
}

/// A float saturates at the ends of a low-bit integer, as it does at those of any other.
Values convertTo(Site &site) {
  const Value x = site.in(0);
  const DType declared = site.types()[0].dtype;
  const auto range = isStorageOnly(declared) ? integerRange(declared) : std::nullopt;
  return {convert(range && isFloat(x.dtype()) ? clamp(x, range->first, range->second) : x,
                  site.dtype())};
}

} // namespace

Rules pointwiseRules() {
  using enum Pointwise;
  return {
      {"abs", {direct<Abs>}},
      {"add", {arithmetic<Add, Or>}},
      {"atan2", {angle}},
      {"cbrt", {widened<cubeRoot>}},
      {"ceil", {direct<Ceil>}},
      {"clamp", {[](Site &site) -> Values { return {clamp(site.in(1), site.in(0), site.in(2))}; }}},
      {"compare", {compare}},
      {"convert", {convertTo}},
      {"cosine", {direct<Cos>}},
      {"custom_call mhlo.erf", {direct<Erf>}},
      {"custom_call mhlo.tan", {direct<Tan>}},
      {"divide", {divide}},
      {"exp2", {widened<powerOfTwo>}},
      {"exponential", {direct<Exp>}},
      {"exponential_minus_one", {direct<Expm1>}},
      {"floor", {direct<Floor>}},
      {"fma", {multiplyAdd}},
      {"imag", {[](Site &site) -> Values {
         return {filled(site.function(), site.dtype(), site.shape(), 0)};
       }}},
      {"is_finite", {[](Site &site) -> Values { return {less(abs(site.in(0)), infinity)}; }}},
      {"log", {direct<Log>}},
      {"log2", {widened<binaryLogarithm>}},
      {"log_plus_one", {direct<Log1p>}},
      {"logistic", {direct<Sigmoid>}},
      {"map", {[](Site &site) { return site.body(0)(site.inputs()); }}},
      {"maximum", {extreme<Max>}},
      {"minimum", {extreme<Min>}},
      {"multiply", {multiply}},
      {"negate", {direct<Neg>}},
      {"power", {power}},
      {"real", {[](Site &site) { return site.inputs(); }, false}},
      {"remainder", {remainder}},
      {"round_nearest_afz", {widened<roundAwayFromZero>}},
      {"round_nearest_even", {direct<Round>}},
      {"rsqrt", {direct<Rsqrt>}},
      {"select", {direct<Select>, false}},
      {"sign", {sign}},
      {"sine", {direct<Sin>}},
      {"sqrt", {direct<Sqrt>}},
      {"subtract", {direct<Sub>}},
      {"tan", {direct<Tan>}},
      {"tanh", {direct<Tanh>}},
  };
}

} // namespace quadrel::stablehlo
