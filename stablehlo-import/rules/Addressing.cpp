#include "stablehlo-import/rules/Addressing.hpp"

#include "lib/ir/Checks.hpp"

#include <algorithm>

namespace quadrel::stablehlo {
namespace {

using namespace ir;

/// Moves the axes of `x` from one order of labels to another. A label that only one has is of an
/// axis of size 1.
Value arranged(Value x, const Axes &from, const Axes &to) {
  checkOnePerAxis("indexing", x, from, "dimensions");
  Axes order;
  Shape shape;
  for (const Label label : to) {
    const int64_t axis = std::ranges::find(from, label) - from.begin();
    shape.push_back(axis < x.rank() ? x.shape()[axis] : 1);
    if (axis < x.rank())
      order.push_back(axis);
  }
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    if (std::ranges::count(order, axis) == 0)
      order.push_back(axis);
  // Axes of size 1 need no transpose.
  Axes moved = order;
  std::erase_if(moved, [&](int64_t axis) { return x.shape()[axis] == 1; });
  return reshape(std::ranges::is_sorted(moved) ? x : transpose(x, order), shape);
}

} // namespace

Value clampedIndex(Value index, int64_t least, int64_t most, bool isLarge) {
  checkType("indexing", index.dtype(), TypeClass::Integer);
  const DType type = isLarge ? DType::I64 : DType::I32;
  if (sizeOf(index.dtype()) < sizeOf(type))
    index = convert(index, type);
  index = minimum(index, most);
  return convert(isSignedInteger(index.dtype()) ? maximum(index, least) : index, type);
}

Addressing::Addressing(Function &function, Windows windows, bool clamps)
    : windows_(std::move(windows)) {
  const int64_t rank = std::ssize(windows_.operand);
  Axes partial;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t size = windows_.sizes[axis];
    const int64_t extent = windows_.operand[axis];
    if (windows_.batches.contains(axis)) {
      if (windows_.starts[axis] || windows_.positions[windows_.batches[axis]] != extent)
        fail("axis {} of {} cannot be a batch of the indices", axis, toString(windows_.operand));
    } else if (size < 1 || size > extent) {
      fail("a window of {} does not fit {}", toString(windows_.sizes), toString(windows_.operand));
    } else if (size < extent) {
      partial.push_back(axis);
    }
  }
  if (!partial.empty()) {
    first_ = partial.front();
    last_ = partial.back() + 1;
  }

  Axes outside;
  for (int64_t axis = 0; axis < rank; ++axis)
    if (axis < first_ || axis >= last_)
      outside.push_back(labelOf(axis));
  Axes inside;
  for (int64_t axis = 0; axis < std::ssize(windows_.positions); ++axis)
    if (std::ranges::count(outside, positionLabel(axis)) == 0)
      inside.push_back(positionLabel(axis));
  for (int64_t axis = first_; axis < last_; ++axis)
    if (!windows_.batches.contains(axis))
      inside.push_back(axis);
  labels_ = spliced(outside, first_, first_, inside);
  checkShape("indexing", shapeOf(labels_));
  indices_ = buildIndices(function, clamps);
}

Label Addressing::labelOf(int64_t axis) const {
  return windows_.batches.contains(axis) ? positionLabel(windows_.batches.at(axis)) : axis;
}

Shape Addressing::shapeOf(const Axes &labels) const {
  Shape shape;
  for (const Label label : labels)
    shape.push_back(label < 0 ? windows_.positions[positionLabel(label)] : windows_.sizes[label]);
  return shape;
}

Shape Addressing::merged(const Shape &shape) const {
  const int64_t end = std::ssize(shape) - (std::ssize(windows_.operand) - last_);
  return spliced(shape, first_, end, {sizeOfAxes(shape, first_, end)});
}

Value Addressing::buildIndices(Function &function, bool clamps) const {
  const Shape &operand = windows_.operand;
  const bool isLarge = sizeOfAxes(operand, first_, last_) > INT32_MAX / 4;
  const DType type = isLarge ? DType::I64 : DType::I32;
  Axes positionLabels;
  for (int64_t axis = 0; axis < std::ssize(windows_.positions); ++axis)
    positionLabels.push_back(positionLabel(axis));

  std::optional<Value> index;
  std::optional<Value> isInside;
  for (int64_t axis = 0; axis < std::ssize(operand); ++axis) {
    const bool isInRange = axis >= first_ && axis < last_;
    std::optional<Value> place;
    if (const std::optional<Value> &start = windows_.starts[axis]) {
      const int64_t most = operand[axis] - windows_.sizes[axis];
      place = arranged(clampedIndex(*start, clamps ? 0 : -1, clamps ? most : most + 1, isLarge),
                       positionLabels, labels_);
      if (!clamps) {
        const Value fits = atMost(0, *place) & atMost(*place, most);
        isInside = isInside ? *isInside & fits : fits;
      }
    }
    if (const Shape extent = shapeOf({labelOf(axis)}); isInRange && extent[0] > 1)
      place = plus(arranged(iota(function, type, extent, 0), {labelOf(axis)}, labels_), place);
    if (isInRange && place)
      index = plus(scaled(*place, sizeOfAxes(operand, axis + 1, last_)), index);
  }
  if (!index)
    index = filled(function, type, {}, 0);
  if (isInside)
    index = where(*isInside, *index, -1);

  // It is the same all along a window's axis outside the range.
  Shape shape = shapeOf(labels_);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (labels_[axis] >= 0 && (labels_[axis] < first_ || labels_[axis] >= last_))
      shape[axis] = 1;
  return reshape(broadcast(*index, shape), merged(shape));
}

Value Addressing::view(Value operand) const {
  expectShape(operand, windows_.operand, "each operand");
  return reshape(operand, merged(operand.shape()));
}

Value Addressing::fromLabelled(Value x, const Axes &labels) const {
  x = arranged(x, labels, labels_);
  expectShape(x, shapeOf(labels_), "the updates");
  return reshape(x, merged(x.shape()));
}

Value Addressing::toLabelled(Value x, const Axes &labels) const {
  return arranged(reshape(x, shapeOf(labels_)), labels_, labels);
}

} // namespace quadrel::stablehlo
