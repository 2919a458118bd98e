#pragma once

#include "lib/support/Types.hpp"

#include <cmath>

namespace quadrel::simulator {

struct NonFiniteKinds {
  bool nan = false;
  bool infinity = false;

  bool any() const { return nan || infinity; }
};

/// Adds those among an array's elements to `kinds`.
inline NonFiniteKinds nonFiniteKindsOf(const Array &array, NonFiniteKinds kinds = {}) {
  for (int64_t i = 0; isFloat(array.type()) && i < array.size(); ++i) {
    const double value = Scalar::at(array, i).real();
    kinds = {kinds.nan || std::isnan(value), kinds.infinity || std::isinf(value)};
  }
  return kinds;
}

} // namespace quadrel::simulator
