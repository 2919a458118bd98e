// Sizes as functions of a length that is given at run time. lib/frontend/Growth.hpp has the idea.
#pragma once

#include "lib/support/Types.hpp"

namespace quadrel::importer {

/// offset + slope * length.
struct Affine {
  int64_t offset = 0;
  int64_t slope = 0;

  Affine() = default;
  Affine(int64_t offset, int64_t slope = 0) : offset(offset), slope(slope) {}

  bool varies() const { return slope != 0; }
  int64_t at(int64_t length) const { return offset + (slope * length); }

  friend Affine operator+(Affine a, Affine b) { return {a.offset + b.offset, a.slope + b.slope}; }
  friend Affine operator-(Affine a, Affine b) { return {a.offset - b.offset, a.slope - b.slope}; }
  friend Affine operator*(Affine a, int64_t factor) {
    return {a.offset * factor, a.slope * factor};
  }
  /// Whether they are equal at every length.
  bool operator==(const Affine &) const = default;
};

/// Answers questions about sizes at the present length, and narrows [least, most] to the lengths at
/// which every answer so far is the same. At a length of 5, isAtMost({1, 1}, 64) is true, and sets
/// `most` to 63.
struct Guard {
  int64_t present = 0;
  int64_t least = 0;
  int64_t most = 0;

  bool isAtMost(Affine a, Affine b);
  bool isEqual(Affine a, Affine b) { return isAtMost(a, b) && isAtMost(b, a); }
  Affine min(Affine a, Affine b) { return isAtMost(a, b) ? a : b; }
  Affine max(Affine a, Affine b) { return isAtMost(b, a) ? a : b; }
  /// Takes on the other's answers too.
  void narrow(const Guard &other);
};

} // namespace quadrel::importer
