#include "lib/ir/Math.hpp"

#include "lib/support/Elements.hpp"
#include "lib/support/Fail.hpp"

#include <algorithm>
#include <numeric>

namespace quadrel::ir {

Value unary(Pointwise kind, Value x) { return map(kind, {x}); }

Value binary(Pointwise kind, const Term &a, const Term &b) {
  return map(kind, {a.beside(b), b.beside(a)});
}

Value where(Value condition, const Term &ifTrue, const Term &ifFalse) {
  return map(Pointwise::Select, {condition, ifTrue.beside(ifFalse), ifFalse.beside(ifTrue)});
}

Value widen(Value x) { return convert(x, accumulatorOf(x.dtype())); }

Value scaled(Value x, double factor) { return factor == 1 ? x : x * factor; }

Value plus(Value x, const std::optional<Value> &addend) { return addend ? x + *addend : x; }

Value anyOf(Value flags) { return reshape(reduce(Combine::Max, flatten(flags), {0}), {}); }

int64_t sizeOfAxes(const Shape &shape, int64_t first, int64_t last) {
  return elementCount({shape.begin() + first, shape.begin() + last});
}

Shape spliced(Shape shape, int64_t first, int64_t last, const Shape &middle) {
  const auto gap = shape.erase(shape.begin() + first, shape.begin() + last);
  shape.insert(gap, middle.begin(), middle.end());
  return shape;
}

Axes axisRange(int64_t first, int64_t last) {
  Axes axes(std::max<int64_t>(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Axes normaliseAxes(Axes axes, int64_t rank) {
  std::vector<bool> seen(rank);
  for (int64_t &axis : axes) {
    axis = normaliseAxis(axis, rank);
    if (seen[axis])
      fail("the axis {} is given twice", axis);
    seen[axis] = true;
  }
  return axes;
}

void expectShape(Value x, const Shape &shape, std::string_view what) {
  if (x.shape() != shape)
    fail("expected {} to have the shape {}, found {}", what, toString(shape), toString(x.shape()));
}

Value flatten(Value x) { return reshape(x, {x.type().size()}); }

Value unsqueeze(Value x, int64_t axis) {
  axis = normaliseAxis(axis, x.rank() + 1);
  return reshape(x, spliced(x.shape(), axis, axis, {1}));
}

Value squeeze(Value x, const Axes &axes) {
  Shape shape = x.shape();
  for (const int64_t axis : normaliseAxes(axes, x.rank())) {
    if (shape[axis] != 1)
      fail("expected axis {} of {} to have size 1", axis, toString(x.shape()));
    shape[axis] = -1;
  }
  std::erase(shape, -1);
  return reshape(x, shape);
}

Value alongAxis(Value vector, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[normaliseAxis(axis, rank)] = vector.type().size();
  return reshape(vector, shape);
}

Value pick(Value x, int64_t axis, int64_t index) {
  return squeeze(sliceAxis(x, axis, index, 1), {axis});
}

Value flip(Value x, int64_t axis) {
  const int64_t size = x.shape()[normaliseAxis(axis, x.rank())];
  return size <= 1 ? x : sliceAxis(x, axis, size - 1, size, -1);
}

Value stack(std::vector<Value> pieces, int64_t axis) {
  for (Value &piece : pieces)
    piece = unsqueeze(piece, axis);
  return concat(pieces, axis);
}

Value repeatElements(Value x, int64_t axis, int64_t count) {
  axis = normaliseAxis(axis, x.rank());
  const Shape &shape = x.shape();
  const Value copies =
      broadcast(unsqueeze(x, axis + 1), spliced(shape, axis + 1, axis + 1, {count}));
  return reshape(copies, spliced(shape, axis, axis + 1, {shape[axis] * count}));
}

Value takeKnown(Value x, const Axes &indices, int64_t axis) {
  const int64_t count = std::ssize(indices);
  if (count <= 1)
    return sliceAxis(x, axis, count == 0 ? 0 : indices[0], count);
  const int64_t step = indices[1] - indices[0];
  if (std::ranges::adjacent_find(indices, [&](int64_t a, int64_t b) { return b - a != step; }) !=
      indices.end())
    return take(x, indexVector(*x.function, indices), axis);
  return step == 0 ? repeatElements(sliceAxis(x, axis, indices[0], 1), axis, count)
                   : sliceAxis(x, axis, indices[0], count, step);
}

Value padAxis(Value x, int64_t axis, int64_t low, int64_t high, double value) {
  axis = normaliseAxis(axis, x.rank());
  Axes before(x.rank());
  Axes after(x.rank());
  before[axis] = low;
  after[axis] = high;
  return pad(x, before, after, Scalar::ofReal(x.dtype(), value));
}

Value filled(Function &function, DType type, const Shape &shape, double value) {
  return full(function, Scalar::ofReal(type, value), shape);
}

Value indexVector(Function &function, const Axes &values) {
  return constant(function, arrayOf({DType::I64, {std::ssize(values)}}, values));
}

Value realVector(Function &function, DType type, const std::vector<double> &values) {
  return constant(function, arrayOf({type, {std::ssize(values)}}, values));
}

Value positions(Value x, int64_t axis) {
  axis = normaliseAxis(axis, x.rank());
  return alongAxis(iota(*x.function, DType::I64, {x.shape()[axis]}, 0), axis, x.rank());
}

} // namespace quadrel::ir
