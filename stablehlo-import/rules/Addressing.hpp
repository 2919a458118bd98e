// StableHLO's gather and scatter move a window of the operand for each position in a tensor of
// indices. The primitives move single elements along one axis. This turns the first into the
// second.
//
// The operand's axes from the first that is indexed to the last become one axis, and an index along
// it is worked out for each element of each window. The axes outside that range stay as they are.
// For x[:, i, j, :] with x of 2x5x7x3 and i and j of 4:
//
//   the operand is seen as   2 x 35 x 3
//   the indices, 7 i + j, as 1 x  4 x 1
//   what is moved, as        2 x  4 x 3
#pragma once

#include "stablehlo-import/Body.hpp"

namespace quadrel::stablehlo {

/// Names an axis of what is moved: an axis of the operand for a window's, and else one of the
/// positions'.
using Label = int64_t;
constexpr Label positionLabel(int64_t axis) { return -1 - axis; }

struct Windows {
  Shape operand;
  /// The shape of the indices, without the axis of their vectors.
  Shape positions;
  /// By the operand's axes: the window's extent, and its start at each position. With no start it
  /// starts at 0.
  Shape sizes;
  std::vector<std::optional<ir::Value>> starts;
  /// From an axis of the operand to the axis of the positions that it runs along with.
  std::map<int64_t, int64_t> batches;
};

class Addressing {
public:
  /// A start that would put a part of its window outside the operand is moved until it does not if
  /// `clamps`. Otherwise the whole window is skipped, as XLA does.
  Addressing(ir::Function &function, Windows windows, bool clamps);

  /// The axis and the indices for the primitives.
  int64_t axis() const { return first_; }
  ir::Value indices() const { return indices_; }
  /// The operand as they see it.
  ir::Value view(ir::Value operand) const;
  /// What is moved, from and to a tensor whose axes have these labels. Those that it lacks have
  /// size 1.
  ir::Value fromLabelled(ir::Value x, const Axes &labels) const;
  ir::Value toLabelled(ir::Value x, const Axes &labels) const;

private:
  Label labelOf(int64_t axis) const;
  Shape shapeOf(const Axes &labels) const;
  /// With the range's labels as one axis.
  Shape merged(const Shape &shape) const;
  ir::Value buildIndices(ir::Function &function, bool clamps) const;

  Windows windows_;
  /// The range of the operand's axes that become one.
  int64_t first_ = 0;
  int64_t last_ = 0;
  /// Those of what is moved, in the primitives' order.
  Axes labels_;
  ir::Value indices_;
};

/// An index of any integer type, clamped to [least, most], as i32 unless `isLarge`. `least` is 0 or
/// -1.
ir::Value clampedIndex(ir::Value index, int64_t least, int64_t most, bool isLarge);

} // namespace quadrel::stablehlo
