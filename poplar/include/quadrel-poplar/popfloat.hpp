#pragma once

#include <quadrel-poplar/poplar.hpp>

namespace popfloat {
namespace experimental {

/// The bits of the nearest half. If `clips`, a finite value that is too large gives the largest.
inline std::uint16_t singleToHalf(float value, bool clips = false) {
  static const quadrel::Target target;
  if (clips && std::isfinite(value))
    value = std::max(-65504.0F, std::min(value, 65504.0F));
  std::uint16_t bits = 0;
  poplar::copyFloatToDeviceHalf(target, &value, &bits, 1);
  return bits;
}

inline float halfToSingle(std::uint16_t bits) {
  static const quadrel::Target target;
  float value = 0;
  poplar::copyDeviceHalfToFloat(target, &bits, &value, 1);
  return value;
}

} // namespace experimental
} // namespace popfloat
