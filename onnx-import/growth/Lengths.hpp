// What one import knows of a length that is given at run time. Where there is none, no size
// varies, and the same calls serve.
#pragma once

#include "onnx-import/Syntax.hpp"
#include "onnx-import/growth/ShapeArithmetic.hpp"

namespace quadrel::importer {

class Builder;

class Lengths {
public:
  Lengths(Builder &builder, const Bindings &bindings);

  /// Whether the bindings ask for a segment that serves many lengths.
  bool grows() const { return capacity_.has_value(); }
  /// Every decision on sizes goes through this, so it holds the lengths that the segment serves.
  Guard &guard() { return guard_; }
  /// Throws NeedsExactSizes, naming the node in hand.
  [[noreturn]] void refuse(std::string_view why) const;

  /// The extent in the module of an axis of that size. A size that varies must be positive, and
  /// must grow with the length. Throws NeedsCapacity if it does not fit.
  int64_t extentOf(Affine size);
  /// As an i64 scalar at run time.
  Value valueOf(Affine size);
  /// Whether it is shape arithmetic on the length.
  bool reaches(Value value);
  /// The elements of an integer tensor that decides a shape.
  std::vector<Affine> sizesIn(Value value);
  /// Likewise, for one that must be the same at all the lengths that the segment serves.
  Array known(Value value);
  /// A constant in place of shape arithmetic that does not depend on the length after all.
  Value fold(Value value);
  /// Whether these are positions, worked out from the length, that lie in [0, rows). If so, the
  /// segment ends where the table does. Throws an InputError if it has ended already.
  bool arePositionsBelow(Value indices, Affine rows);

private:
  /// The elements, if each is one affine function at all the lengths that the segment serves.
  std::optional<std::vector<Affine>> unguarded(Value value);

  Builder &builder_;
  std::optional<int64_t> capacity_;
  Guard guard_;
  /// These two are made when the length is first needed.
  std::optional<Value> length_;
  std::optional<ShapeArithmetic> arithmetic_;
};

} // namespace quadrel::importer
