#pragma once

#include "lib/support/Types.hpp"

namespace quadrel::simulator {

/// What one replica has of a parameter, as tile::Training::periods says.
struct Portion {
  /// 0 if it has all.
  int64_t period = 0;
  int64_t replica = 0;
  int64_t replicas = 1;

  /// The replica's elements, in an array of this shape. It is `whole` itself if they are all.
  Array of(const Array &whole, const Shape &shape) const;
  /// Copies such an array back.
  void putBack(const Array &own, Array &whole) const;

  bool operator==(const Portion &) const = default;
};

} // namespace quadrel::simulator
