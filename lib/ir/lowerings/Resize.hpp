#pragma once

#include "lib/ir/Ops.hpp"

namespace quadrel::ir {

/// What becomes of one axis.
struct Stretch {
  int64_t axis = 0;
  int64_t input = 0;
  int64_t output = 0;
  /// The scale is their ratio. Keeping them apart keeps ties between two positions exact.
  double grown = 1;
  double original = 1;
  /// The part that Mapping::Crop reads, as fractions of the axis.
  double start = 0;
  double end = 1;

  double scale() const { return grown / original; }
  double shrink(double position) const { return position * original / grown; }
};

struct Resampling {
  enum class Mode : std::uint8_t { Nearest, Linear, Cubic };
  /// From an output's position to the input's, as ONNX's Resize defines each.
  enum class Mapping : std::uint8_t {
    HalfPixel,
    HalfPixelSymmetric,
    /// HalfPixel, but a single output reads position 0.
    HalfPixelOrFirst,
    AlignCorners,
    Asymmetric,
    /// Asymmetric, from the middle of each output.
    FromMiddle,
    Crop,
  };
  /// Which position is nearest. The last rounds down where an axis grows, and else up.
  enum class Rounding : std::uint8_t { HalfDown, HalfUp, Down, Up, ByScale };

  Mode mode = Mode::Nearest;
  Mapping mapping = Mapping::HalfPixel;
  Rounding rounding = Rounding::HalfDown;
  /// Whether the filter widens where an axis shrinks.
  bool antialias = false;
  /// Whether taps outside the input have no weight. Otherwise they read its edge.
  bool excludesOutside = false;
  double cubicCoefficient = -0.75;
  /// What a crop gives outside the input.
  double outside = 0;
};

/// Integers are interpolated as floats, and rounded to the nearest.
Value resize(Value x, const std::vector<Stretch> &stretches, const Resampling &how);

} // namespace quadrel::ir
