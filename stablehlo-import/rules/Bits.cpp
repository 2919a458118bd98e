// Ops on the bits of integers, and on those of floats.
#include "lib/ir/lowerings/LowBit.hpp"
#include "stablehlo-import/rules/Rules.hpp"

#include <array>
#include <bit>

namespace quadrel::stablehlo {
namespace {

using namespace ir;

template <Pointwise Kind> Values direct(Site &site) { return {map(Kind, site.inputs())}; }

/// An integer operand as unsigned, with only the bits that its declared type has.
Value unsignedBits(const Site &site, size_t operand) {
  checkType(site.op.name, site.in(operand).dtype(), TypeClass::Integer);
  const Value bits = encoded(site.in(operand), site.declaredType(operand));
  return convert(bits, unsignedLike(bits.dtype()));
}

Values shiftRightLogically(Site &site) {
  return {convert(unsignedBits(site, 0) >> unsignedBits(site, 1), site.dtype())};
}

Values shiftRightArithmetically(Site &site) {
  const DType type = signedLike(site.dtype());
  const int spare = bitsOf(type) - bitsOf(site.declaredType(0));
  const Value x = convert(unsignedBits(site, 0), type);
  const Value extended = spare > 0 ? (x << spare) >> spare : x;
  return {convert(extended >> convert(unsignedBits(site, 1), type), site.dtype())};
}

/// Adds neighbouring fields of 1 bit, then of 2, and so on.
Value countOnes(Value x) {
  for (int width = 1; width < bitsOf(x.dtype()); width *= 2) {
    const Value fields = bitsLike(x, UINT64_MAX / ((uint64_t{1} << width) + 1));
    x = (x & fields) + ((x >> width) & fields);
  }
  return x;
}

Values countLeadingZeros(Site &site) {
  Value x = unsignedBits(site, 0);
  for (int width = 1; width < bitsOf(x.dtype()); width *= 2)
    x = x | (x >> width);
  return {convert(bitsOf(site.declaredType(0)) - countOnes(x), site.dtype())};
}

/// Where the widths differ, the narrower type has one more axis, with the lowest bits first.
Values reinterpret(Site &site) {
  const DType from = site.declaredType(0);
  const DType to = site.types()[0].dtype;
  if (from == to)
    return site.inputs();
  if (from == DType::Bool || to == DType::Bool)
    fail<Unsupported>("Quadrel cannot read the bits of {} as {}", toString(from), toString(to));
  const Value stored = encoded(site.in(0), from);
  const DType carrier = frontend::carrierOf(to);
  if (bitsOf(from) == bitsOf(to))
    return {decoded(bitcast(stored, carrier), to)};
  Value bits = bitcast(stored, unsignedLike(stored.dtype()));
  const int narrow = std::min(bitsOf(from), bitsOf(to));
  const int64_t parts = std::max(bitsOf(from), bitsOf(to)) / narrow;
  const auto shifts = [&](DType type) { return iota(site.function(), type, {parts}, 0) * narrow; };
  if (bitsOf(from) > bitsOf(to)) {
    bits = (unsqueeze(bits, -1) >> shifts(bits.dtype())) & bitsLike(bits, (1ULL << narrow) - 1);
    bits = convert(bits, unsignedLike(carrier));
  } else {
    bits = convert(bits, unsignedLike(carrier));
    bits = squeeze(reduce(Combine::Sum, bits << shifts(bits.dtype()), {-1}), {-1});
  }
  return {decoded(bitcast(bits, carrier), to)};
}

/// Rounds the mantissa to even. An exponent outside the narrower range gives an infinity or a zero.
Values reducePrecision(Site &site) {
  const Value x = site.in(0);
  checkType("reduce_precision", x.dtype(), TypeClass::Float);
  const int ownMantissa = x.dtype() == DType::F64   ? 52
                          : x.dtype() == DType::F32 ? 23
                          : x.dtype() == DType::F16 ? 10
                                                    : 7;
  const int ownExponent = bitsOf(x.dtype()) - 1 - ownMantissa;
  const int64_t mantissa = site.integer("mantissa_bits");
  const int64_t exponent = site.integer("exponent_bits");
  if (mantissa < 0 || exponent < 1)
    fail("no float has {} bits of exponent and {} of mantissa", exponent, mantissa);
  Value bits = bitcast(x, unsignedLike(x.dtype()));
  const auto word = [&](uint64_t value) { return bitsLike(bits, value); };
  const auto ones = [](int64_t count) { return (uint64_t{1} << count) - 1; };
  if (const int64_t dropped = ownMantissa - mantissa; dropped > 0)
    bits = (bits + word(ones(dropped - 1)) + ((bits >> dropped) & 1)) & word(~ones(dropped));
  if (exponent < ownExponent) {
    const Value field = (bits >> ownMantissa) & word(ones(ownExponent));
    const Value zero = bits & word(~ones(ownExponent + ownMantissa));
    const uint64_t bias = ones(ownExponent - 1);
    bits = where(less(word(bias + ones(exponent - 1)), field),
                 zero | word(ones(ownExponent) << ownMantissa),
                 where(atMost(field, word(bias - ones(exponent - 1))), zero, bits));
  }
  return {where(isNan(x), x, bitcast(bits, x.dtype()))};
}

} // namespace

DType unsignedLike(DType type) {
  constexpr std::array types{DType::U8, DType::U16, DType::U32, DType::U64};
  return types[std::countr_zero(static_cast<uint64_t>(sizeOf(type)))];
}

DType signedLike(DType type) {
  constexpr std::array types{DType::I8, DType::I16, DType::I32, DType::I64};
  return types[std::countr_zero(static_cast<uint64_t>(sizeOf(type)))];
}

Value bitsLike(Value like, uint64_t bits) {
  return constant(*like.function,
                  Scalar{like.dtype(), bits & (UINT64_MAX >> (64 - bitsOf(like.dtype())))});
}

Rules bitRules() {
  return {
      {"and", {direct<Pointwise::And>}},
      {"bitcast_convert", {reinterpret, false}},
      {"count_leading_zeros", {countLeadingZeros}},
      {"not", {direct<Pointwise::Not>}},
      {"or", {direct<Pointwise::Or>}},
      {"popcnt", {[](Site &site) -> Values {
         return {convert(countOnes(unsignedBits(site, 0)), site.dtype())};
       }}},
      {"reduce_precision", {reducePrecision}},
      {"shift_left", {direct<Pointwise::Shl>}},
      {"shift_right_arithmetic", {shiftRightArithmetically}},
      {"shift_right_logical", {shiftRightLogically}},
      {"xor", {direct<Pointwise::Xor>}},
  };
}

} // namespace quadrel::stablehlo
