// Ops that rearrange elements, in a way that the shapes alone decide.
#include "lib/ir/Checks.hpp"
#include "lib/ir/Ops.hpp"

#include <algorithm>
#include <numeric>

namespace quadrel::ir {
namespace {

bool inRange(int64_t extent, int64_t start, int64_t count, int64_t step) {
  if (count < 0 || step == 0)
    return false;
  if (count == 0)
    return true;
  if (start < 0 || start >= extent)
    return false;
  return count - 1 <= (step > 0 ? (extent - 1 - start) / step : -(start / step));
}

} // namespace

Shape broadcastShapes(const Shape &a, const Shape &b) { return checkBroadcast("broadcast", a, b); }

int64_t normaliseAxis(int64_t axis, int64_t rank) { return checkAxis("axis", axis, rank); }

Value reshape(Value x, const Shape &shape) {
  if (shape == x.shape())
    return x;
  checkShape("reshape", shape);
  if (elementCount(shape) != x.type().size())
    fail("reshape: {} has {} elements, but {} has {}", toString(x.shape()), x.type().size(),
         toString(shape), elementCount(shape));
  return emit(Reshape{}, {x}, {x.dtype(), shape});
}

Value transpose(Value x, const Axes &permutation) {
  checkOnePerAxis("transpose", x, permutation, "axes");
  Axes order;
  Shape shape;
  for (const int64_t given : permutation) {
    const int64_t axis = checkAxis("transpose", given, x.rank());
    if (std::ranges::count(order, axis) != 0)
      fail("transpose: the permutation repeats axis {}", axis);
    order.push_back(axis);
    shape.push_back(x.shape()[axis]);
  }
  return std::ranges::is_sorted(order) ? x : emit(Transpose{order}, {x}, {x.dtype(), shape});
}

Value moveAxis(Value x, int64_t from, int64_t to) {
  from = checkAxis("transpose", from, x.rank());
  to = checkAxis("transpose", to, x.rank());
  Axes order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Value broadcast(Value x, const Shape &shape) {
  if (broadcastShapes(x.shape(), shape) != shape)
    fail("broadcast: {} does not stretch to {}", toString(x.shape()), toString(shape));
  Shape aligned = x.shape();
  aligned.insert(aligned.begin(), shape.size() - aligned.size(), 1);
  x = reshape(x, aligned);
  return aligned == shape ? x : emit(Broadcast{}, {x}, {x.dtype(), shape});
}

Value slice(Value x, const Axes &starts, const Shape &counts, const Axes &steps) {
  checkOnePerAxis("slice", x, starts, "starts");
  checkOnePerAxis("slice", x, counts, "counts");
  checkOnePerAxis("slice", x, steps, "steps");
  Slice op;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!inRange(x.shape()[axis], starts[axis], counts[axis], steps[axis]))
      fail("slice: axis {} of {} does not have {} elements from {} in steps of {}", axis,
           toString(x.shape()), counts[axis], starts[axis], steps[axis]);
    op.starts.push_back(counts[axis] > 0 ? starts[axis] : 0);
    op.steps.push_back(counts[axis] > 1 ? steps[axis] : 1);
  }
  if (counts == x.shape() && op.steps == Axes(x.rank(), 1))
    return x;
  return emit(std::move(op), {x}, {x.dtype(), counts});
}

Value sliceAxis(Value x, int64_t axis, int64_t start, int64_t count, int64_t step) {
  axis = checkAxis("slice", axis, x.rank());
  return slice(x, withExtent(Axes(x.rank(), 0), axis, start), withExtent(x.shape(), axis, count),
               withExtent(Axes(x.rank(), 1), axis, step));
}

Value pad(Value x, const Axes &low, const Axes &high, Scalar value) {
  checkOnePerAxis("pad", x, low, "low amounts");
  checkOnePerAxis("pad", x, high, "high amounts");
  if (value.type != x.dtype())
    fail("pad: expected a value of {}, found {}", toString(x.dtype()), toString(value.type));
  Pad op{low, high, value};
  Shape shape;
  Axes starts;
  Shape kept;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t extent = x.shape()[axis];
    if (std::min(low[axis], high[axis]) < -maxElements ||
        std::max(low[axis], high[axis]) > maxElements || extent + low[axis] + high[axis] < 0)
      fail("pad: axis {} of {} cannot be padded by {} and {}", axis, toString(x.shape()), low[axis],
           high[axis]);
    op.low[axis] = std::max<int64_t>(low[axis], 0);
    op.high[axis] = std::max<int64_t>(high[axis], 0);
    shape.push_back(extent + low[axis] + high[axis]);
    starts.push_back(op.low[axis] - low[axis]);
    kept.push_back(std::max<int64_t>(shape.back() - op.low[axis] - op.high[axis], 0));
  }
  if (elementCount(kept) == 0)
    return full(*x.function, value, shape);
  x = slice(x, starts, kept, Axes(x.rank(), 1));
  return shape == kept ? x : emit(std::move(op), {x}, {x.dtype(), shape});
}

Value concat(const std::vector<Value> &pieces, int64_t axis) {
  if (pieces.empty())
    fail("concat: expected at least one operand");
  const Value first = pieces.front();
  axis = checkAxis("concat", axis, first.rank());
  Shape shape = withExtent(first.shape(), axis, 0);
  std::vector<Value> filled;
  for (const Value &piece : pieces) {
    checkSameType("concat", first, piece);
    checkSameOffAxis("concat", first, piece, axis);
    shape[axis] += piece.shape()[axis];
    checkShape("concat", shape);
    if (piece.shape()[axis] > 0)
      filled.push_back(piece);
  }
  if (filled.size() <= 1)
    return filled.empty() ? first : filled.front();
  return emit(Concat{axis}, filled, {first.dtype(), shape});
}

} // namespace quadrel::ir
