// Converts to and from the storage-only types with integer arithmetic, so no device needs to know
// them. Such a value is a U8 that holds its encoding in the low bits.
#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

/// The width of one element, which for a storage-only type may be less than its byte.
int bitsOf(DType type);

/// The number that a value of that type stands for: a low-bit float as f32, a low-bit integer as i8
/// or u8, and anything else as it is.
Value decode(Value x, DType type);

struct Rounding {
  /// For 8-bit floats: whether what is too large becomes the largest finite value.
  bool saturate = true;
  /// For f8e8m0 alone.
  enum class Mode : std::uint8_t { Up, Down, Nearest } mode = Mode::Up;
};

/// Casts to any type.
Value encode(Value x, DType type, Rounding rounding = {});

/// The least and the greatest value of an integer type, low-bit ones included.
std::optional<std::pair<double, double>> integerRange(DType type);

} // namespace quadrel::ir
