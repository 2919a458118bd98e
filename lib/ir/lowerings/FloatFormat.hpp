#pragma once

#include "quadrel/DType.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <span>

namespace quadrel::ir {

/// A sign bit, then a magnitude made of an exponent and a mantissa.
struct FloatFormat {
  int sign;
  int mantissa;
  int bias;
  /// The magnitude of the largest finite value. Those above it are NaN, or infinity.
  int largest;
  bool hasInfinity = false;
  /// NaN takes the place of -0.
  bool unsignedZero = false;

  double numberOf(int code) const {
    const int magnitude = code & (sign - 1);
    const double unit = code == magnitude ? 1 : -1;
    if (hasInfinity && magnitude == largest + 1)
      return unit * std::numeric_limits<double>::infinity();
    if (unsignedZero ? code == sign : magnitude > largest)
      return std::numeric_limits<double>::quiet_NaN();
    const int exponent = std::max(magnitude >> mantissa, 1);
    return std::ldexp(unit * (magnitude - ((exponent - 1) << mantissa)),
                      exponent - bias - mantissa);
  }
};

/// None for any type but a float of 8 or 4 bits that has a sign.
constexpr std::optional<FloatFormat> floatFormat(DType type) {
  switch (type) {
  case DType::F8E4M3FN:
    return FloatFormat{.sign = 0x80, .mantissa = 3, .bias = 7, .largest = 0x7e};
  case DType::F8E4M3FNUZ:
    return FloatFormat{
        .sign = 0x80, .mantissa = 3, .bias = 8, .largest = 0x7f, .unsignedZero = true};
  case DType::F8E5M2:
    return FloatFormat{
        .sign = 0x80, .mantissa = 2, .bias = 15, .largest = 0x7b, .hasInfinity = true};
  case DType::F8E5M2FNUZ:
    return FloatFormat{
        .sign = 0x80, .mantissa = 2, .bias = 16, .largest = 0x7f, .unsignedZero = true};
  case DType::F4E2M1:
    return FloatFormat{.sign = 0x8, .mantissa = 1, .bias = 1, .largest = 0x7};
  default:
    return {};
  }
}

constexpr int float8Codes = 256;
constexpr std::array float8Types{DType::F8E4M3FN, DType::F8E4M3FNUZ, DType::F8E5M2,
                                 DType::F8E5M2FNUZ};

/// The float of 8 bits whose codes, from 0 up, stand for these numbers.
inline std::optional<DType> float8TypeOf(std::span<const double> numbers) {
  for (const DType type : float8Types) {
    const FloatFormat format = floatFormat(type).value_or(FloatFormat());
    int code = 0;
    if (std::ranges::all_of(numbers, [&](double number) {
          const double expected = format.numberOf(code++);
          return std::isnan(expected) ? std::isnan(number) : number == expected;
        }))
      return type;
  }
  return std::nullopt;
}

} // namespace quadrel::ir
