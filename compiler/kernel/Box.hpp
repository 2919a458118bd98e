#pragma once

#include "compiler/kernel/View.hpp"
#include "lib/tile/Layout.hpp"

namespace quadrel::compiler {

/// The indices from `low` up to `high` on each axis.
struct Box {
  Axes low;
  Axes high;

  static Box whole(const Shape &shape) { return {Axes(shape.size()), shape}; }

  /// All that a layout has room for.
  static Box of(const tile::Layout &layout);

  Shape shape() const;
  /// 0 if it is empty.
  int64_t volume() const;
  bool overlaps(const Box &other) const;
  bool contains(const Box &other) const;
  Box intersection(const Box &other) const;
  /// The least box that contains both.
  Box hull(const Box &other) const;
  /// Part `index` along an axis, in parts of `extent`. It is empty past the end.
  Box part(int64_t axis, int64_t extent, int64_t index) const;
  /// A layout of this box's shape, as one of its place in a tensor of shape `frame`.
  tile::Layout locate(tile::Layout layout, const Shape &frame) const;

  auto operator<=>(const Box &) const = default;
};

/// Takes `hole` out of boxes that do not overlap, and leaves such boxes.
void subtract(std::vector<Box> &boxes, const Box &hole);

/// A box, in a tensor of shape `frame`, that holds all that `view` reads within `window`.
Box boundingBox(const View &view, const Box &window, const Shape &frame);

} // namespace quadrel::compiler
