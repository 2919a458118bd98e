#include "compiler/kernel/Box.hpp"

namespace quadrel::compiler {
namespace {

int64_t floorDiv(int64_t a, int64_t b) { return (a / b) - int64_t{a % b < 0}; }

} // namespace

Box Box::of(const tile::Layout &layout) {
  Box box;
  for (const tile::Split &split : layout.axes) {
    box.low.push_back(std::max<int64_t>(split.origin, 0));
    box.high.push_back(split.limit);
  }
  return box;
}

Shape Box::shape() const {
  Shape result(low.size());
  for (size_t axis = 0; axis < low.size(); ++axis)
    result[axis] = high[axis] - low[axis];
  return result;
}

int64_t Box::volume() const {
  // The space of a gather has the indices times the table's rows, which may be more than a word
  // holds. It must still not look empty.
  int64_t product = 1;
  for (size_t axis = 0; axis < low.size(); ++axis)
    if (__builtin_mul_overflow(product, std::max<int64_t>(high[axis] - low[axis], 0), &product))
      product = INT64_MAX;
  return product;
}

bool Box::overlaps(const Box &other) const {
  for (size_t axis = 0; axis < low.size(); ++axis)
    if (std::max(low[axis], other.low[axis]) >= std::min(high[axis], other.high[axis]))
      return false;
  return true;
}

bool Box::contains(const Box &other) const {
  for (size_t axis = 0; axis < low.size(); ++axis)
    if (other.low[axis] < low[axis] || other.high[axis] > high[axis])
      return false;
  return true;
}

Box Box::intersection(const Box &other) const {
  Box box = *this;
  for (size_t axis = 0; axis < low.size(); ++axis) {
    box.low[axis] = std::max(low[axis], other.low[axis]);
    box.high[axis] = std::min(high[axis], other.high[axis]);
  }
  return box;
}

Box Box::hull(const Box &other) const {
  Box box = *this;
  for (size_t axis = 0; axis < low.size(); ++axis) {
    box.low[axis] = std::min(low[axis], other.low[axis]);
    box.high[axis] = std::max(high[axis], other.high[axis]);
  }
  return box;
}

Box Box::part(int64_t axis, int64_t extent, int64_t index) const {
  Box box = *this;
  box.low[axis] += index * extent;
  box.high[axis] = std::min(high[axis], box.low[axis] + extent);
  return box;
}

tile::Layout Box::locate(tile::Layout layout, const Shape &frame) const {
  for (size_t axis = 0; axis < low.size(); ++axis) {
    layout.axes[axis].size = frame[axis];
    layout.axes[axis].origin = low[axis];
    layout.axes[axis].limit = high[axis];
  }
  return layout;
}

void subtract(std::vector<Box> &boxes, const Box &hole) {
  if (std::ranges::none_of(boxes, [&](const Box &box) { return box.overlaps(hole); }))
    return;
  std::vector<Box> left;
  for (Box &box : boxes) {
    if (!box.overlaps(hole)) {
      left.push_back(std::move(box));
      continue;
    }
    for (size_t axis = 0; axis < box.low.size(); ++axis) {
      if (box.low[axis] < hole.low[axis])
        box.low[axis] = left.emplace_back(box).high[axis] = hole.low[axis];
      if (box.high[axis] > hole.high[axis])
        box.high[axis] = left.emplace_back(box).low[axis] = hole.high[axis];
    }
  }
  boxes = std::move(left);
}

Box boundingBox(const View &view, const Box &window, const Shape &frame) {
  const Shape strides = rowMajorStrides(frame);
  // Each factor moves the first axis of the frame whose stride divides its own. Until the carries
  // are settled, `high` is the last index and not the one after it.
  Box box = Box::whole(Shape(frame.size(), 0));
  int64_t first = view.offset;
  for (int64_t axis = 0; axis < view.rank(); ++axis) {
    int64_t below = view.extent(axis);
    for (const Factor factor : view.axes[axis]) {
      below /= factor.extent;
      const int64_t from = window.low[axis] / below;
      const int64_t to = (window.high[axis] - 1) / below;
      const bool wraps = from / factor.extent != to / factor.extent;
      first += wraps ? 0 : from % factor.extent * factor.stride;
      const int64_t reach = factor.stride * (wraps ? factor.extent - 1 : to - from);
      if (reach == 0)
        continue;
      const auto moved = std::ranges::find_if(
          strides, [&](int64_t stride) { return factor.stride % stride == 0; });
      (reach < 0 ? box.low : box.high)[moved - strides.begin()] += reach / *moved;
    }
  }
  int64_t lowCarry = 0;
  int64_t highCarry = 0;
  for (size_t axis = frame.size(); axis-- > 0;) {
    const int64_t size = frame[axis];
    const int64_t at = first / strides[axis] % size;
    const int64_t low = box.low[axis] + at + lowCarry;
    const int64_t high = box.high[axis] + at + highCarry;
    lowCarry = floorDiv(low, size);
    highCarry = floorDiv(high, size);
    box.low[axis] = lowCarry == highCarry ? low - (lowCarry * size) : 0;
    box.high[axis] = lowCarry == highCarry ? high - (lowCarry * size) + 1 : size;
  }
  return box;
}

} // namespace quadrel::compiler
