#include "lib/ir/lowerings/LowBit.hpp"

#include "lib/ir/Math.hpp"
#include "lib/ir/lowerings/FloatFormat.hpp"

#include <cmath>

namespace quadrel::ir {
namespace {

constexpr int f32Mantissa = 23;
constexpr int f32Bias = 127;
constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();

bool isSignedLowBit(DType type) { return type == DType::I4 || type == DType::I2; }

Value decodeFloat(Value code, const FloatFormat &format) {
  const Value magnitude = code & (format.sign - 1);
  const Value normal = bitcast((magnitude + ((f32Bias - format.bias) << format.mantissa))
                                   << (f32Mantissa - format.mantissa),
                               DType::F32);
  const Value subnormal =
      convert(magnitude, DType::F32) * std::ldexp(1, 1 - format.bias - format.mantissa);
  Value x = where(less(magnitude, 1 << format.mantissa), subnormal, normal);
  x = where(format.unsignedZero ? equal(code, format.sign) : less(format.largest, magnitude),
            notANumber, x);
  if (format.hasInfinity)
    x = where(equal(magnitude, format.largest + 1), infinity, x);
  return where(equal(code & format.sign, 0), x, -x);
}

Value encodeFloat(Value x, const FloatFormat &format, bool saturate) {
  const int dropped = f32Mantissa - format.mantissa;
  const Value size = abs(x);
  const Value bits = bitcast(size, DType::I32);
  const Value tiesToEven = bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1);
  const Value normal = (tiesToEven >> dropped) - ((f32Bias - format.bias) << format.mantissa);
  const Value subnormal =
      convert(round(size * std::ldexp(1, format.bias - 1 + format.mantissa)), DType::I32);
  Value magnitude = where(less(size, std::ldexp(1, 1 - format.bias)), subnormal, normal);
  // The code after the largest is infinity, or else NaN. A 4-bit float has neither.
  const bool hasNan = format.sign == 0x80;
  magnitude = minimum(magnitude, format.largest + (saturate || !hasNan ? 0 : 1));
  Value negative = less(bitcast(x, DType::I32), 0);
  if (format.unsignedZero)
    negative = negative & unequal(magnitude, 0);
  const Value code = where(negative, magnitude | format.sign, magnitude);
  return where(isNan(x), format.unsignedZero || !hasNan ? format.sign : 0x7f, code);
}

/// f8e8m0 is f32's exponent field alone, with 0 as 2^-127 and 255 as NaN.
Value decodePowerOfTwo(Value code) {
  const Value bits = where(equal(code, 0), 1 << (f32Mantissa - 1), code << f32Mantissa);
  return where(equal(code, 255), notANumber, bitcast(bits, DType::F32));
}

Value encodePowerOfTwo(Value x, Rounding rounding) {
  constexpr int least = 1 << (f32Mantissa - 1);
  constexpr int greatest = 254 << f32Mantissa;
  const Value bits = bitcast(abs(x), DType::I32);
  Value bounded = minimum(bits, greatest);
  if (rounding.mode == Rounding::Mode::Up)
    bounded = where(atMost(bounded, least), 0, bounded + ((1 << f32Mantissa) - 1));
  if (rounding.mode == Rounding::Mode::Nearest)
    bounded = where(less(bounded, 1.5 * least), 0, bounded + least);
  Value invalid = isNan(x);
  if (!rounding.saturate)
    invalid = invalid | less(bits, least) | less(greatest, bits);
  return where(invalid, 255, bounded >> f32Mantissa);
}

/// An integer wraps. The standard leaves a float that is out of range undefined, and its reference
/// gives 0.
Value encodeInteger(Value x, DType type) {
  Value whole = convert(x, DType::I32);
  if (const auto [least, greatest] = *integerRange(type); isFloat(x.dtype()))
    whole = where(less(whole, least) | less(greatest, whole), 0, whole);
  return whole & ((1 << bitsOf(type)) - 1);
}

} // namespace

int bitsOf(DType type) {
  if (type == DType::I4 || type == DType::U4 || type == DType::F4E2M1)
    return 4;
  return type == DType::I2 || type == DType::U2 ? 2 : static_cast<int>(8 * sizeOf(type));
}

Value decode(Value x, DType type) {
  if (!isStorageOnly(type))
    return x;
  if (const auto format = floatFormat(type))
    return decodeFloat(convert(x, DType::I32), *format);
  if (type == DType::F8E8M0)
    return decodePowerOfTwo(convert(x, DType::I32));
  const int bits = bitsOf(type);
  const Value low = x & ((1 << bits) - 1);
  if (!isSignedLowBit(type))
    return low;
  const int half = 1 << (bits - 1);
  return binary(Pointwise::Xor, convert(low, DType::I8), half) - half;
}

Value encode(Value x, DType type, Rounding rounding) {
  if (!isStorageOnly(type))
    return convert(x, type);
  Value code;
  if (const auto format = floatFormat(type))
    code = encodeFloat(convert(x, DType::F32), *format, rounding.saturate);
  else if (type == DType::F8E8M0)
    code = encodePowerOfTwo(convert(x, DType::F32), rounding);
  else
    code = encodeInteger(x, type);
  return convert(code, DType::U8);
}

std::optional<std::pair<double, double>> integerRange(DType type) {
  if (isInteger(type))
    return {{Scalar::lowest(type).real(), Scalar::highest(type).real()}};
  if (type < DType::I4)
    return {};
  const int count = 1 << bitsOf(type);
  const int least = isSignedLowBit(type) ? -count / 2 : 0;
  return {{least, least + count - 1}};
}

} // namespace quadrel::ir
