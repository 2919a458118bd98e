// Arithmetic on the lanes of lib/support/Elements.hpp: integers wrap, and NaNs spread.
#pragma once

#include "lib/ir/Primitives.hpp"

#include <cmath>

namespace quadrel::ir::reference {

/// The type in which a lane's sums and products cannot overflow.
template <typename Lane>
using Wrapping = std::conditional_t<std::is_integral_v<Lane>, uint64_t, Lane>;

template <typename Lane> Lane add(Lane a, Lane b) { return Wrapping<Lane>(a) + Wrapping<Lane>(b); }
template <typename Lane> Lane subtract(Lane a, Lane b) {
  return Wrapping<Lane>(a) - Wrapping<Lane>(b);
}
template <typename Lane> Lane multiply(Lane a, Lane b) {
  return Wrapping<Lane>(a) * Wrapping<Lane>(b);
}
template <typename Lane> Lane minimum(Lane a, Lane b) { return a < b || std::isnan(a) ? a : b; }
template <typename Lane> Lane maximum(Lane a, Lane b) { return a > b || std::isnan(a) ? a : b; }

/// Mean combines as Sum does.
template <typename Lane> Lane combine(Combine kind, Lane a, Lane b) {
  switch (kind) {
  case Combine::Product:
    return multiply(a, b);
  case Combine::Min:
    return minimum(a, b);
  case Combine::Max:
    return maximum(a, b);
  case Combine::Replace:
    return b;
  default:
    return add(a, b);
  }
}

template <typename Lane> Lane identity(Combine kind, DType type) {
  const Scalar scalar = identityOf(kind, type);
  if constexpr (std::is_integral_v<Lane>)
    return scalar.integer();
  else
    return scalar.real();
}

} // namespace quadrel::ir::reference
