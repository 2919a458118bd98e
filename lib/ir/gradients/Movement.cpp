// The gradients of views, gathers and scatters.
#include "lib/ir/Checks.hpp"
#include "lib/ir/gradients/Backward.hpp"

namespace quadrel::ir {
namespace {

/// Puts the elements of `x` along an axis at start, start + step and so on, among `extent` zeros.
Value spread(Value x, int64_t axis, int64_t start, int64_t step, int64_t extent) {
  const int64_t count = x.shape()[axis];
  if (step < 0)
    return spread(flip(x, axis), axis, start + ((count - 1) * step), -step, extent);
  if (step > 1)
    x = reshape(padAxis(unsqueeze(x, axis + 1), axis + 1, 0, step - 1),
                withExtent(x.shape(), axis, count * step));
  return padAxis(x, axis, start, extent - start - (count * step));
}

/// Of the updates with one index, only the last is kept.
void differentiateReplace(const Backward &node, int64_t axis) {
  const Value indices = node.in(1);
  const Value g = node.cotangent();
  Value read = gather(g, indices, axis);
  if (indices.shape()[axis] > 1) {
    const Value order = iota(node.function(), DType::I32, indices.shape(), axis);
    const Value latest = scatter(filled(node.function(), DType::I32, g.shape(), 0), indices, order,
                                 axis, Combine::Max);
    read = where(equal(gather(latest, indices, axis), order), read, 0);
  }
  node.give(2, read);
  node.give(0, scatter(g, indices, zerosLike(read), axis, Combine::Replace));
}

void differentiateExtreme(const Backward &node, int64_t axis) {
  const Value indices = node.in(1);
  const Value g = widen(node.cotangent());
  const Value dataWins = attains(node.in(0), node.out());
  const Value updateWins = attains(node.in(2), gather(node.out(), indices, axis));
  const Value share = g / scatter(convert(dataWins, g.dtype()), indices,
                                  convert(updateWins, g.dtype()), axis, Combine::Sum);
  node.give(0, where(dataWins, share, 0));
  node.give(2, where(updateWins, gather(share, indices, axis), 0));
}

/// For sorted keys: the product of the factors with the same key that come after each one, or with
/// a `direction` of -1, before it. Each step doubles how far an element has looked.
Value productOfNeighbours(Value factors, Value keys, int64_t axis, int64_t direction) {
  const auto fromSameKey = [&](Value x, int64_t distance) {
    return where(equal(ahead(keys, axis, distance, 0), keys), ahead(x, axis, distance, 1), 1);
  };
  Value product = fromSameKey(factors, direction);
  for (int64_t reach = 1; reach < keys.shape()[axis] - 1; reach *= 2)
    product = product * fromSameKey(product, reach * direction);
  return product;
}

/// A factor's gradient is the product of the others. Dividing for that would fail at a zero.
void differentiateProduct(const Backward &node, int64_t axis) {
  const Value indices = node.in(1);
  const Value updates = widen(node.in(2));
  const Value g = widen(node.cotangent());
  node.give(0, scatter(g, indices, updates, axis, Combine::Product));
  const Value order = sortIndices(indices, axis, false);
  const Value keys = gather(indices, order, axis);
  const Value factors = gather(updates, order, axis);
  const Value others =
      productOfNeighbours(factors, keys, axis, 1) * productOfNeighbours(factors, keys, axis, -1);
  node.giveAt(2, order, others * gather(g * widen(node.in(0)), keys, axis), axis);
}

} // namespace

void differentiate(const Reshape & /*op*/, const Backward &node) {
  node.give(0, reshape(node.cotangent(), node.in(0).shape()));
}

void differentiate(const Transpose &op, const Backward &node) {
  Axes inverse(op.permutation.size());
  for (int64_t axis = 0; axis < std::ssize(inverse); ++axis)
    inverse[op.permutation[axis]] = axis;
  node.give(0, transpose(node.cotangent(), inverse));
}

void differentiate(const Broadcast & /*op*/, const Backward &node) {
  Axes stretched;
  for (int64_t axis = 0; axis < node.out().rank(); ++axis)
    if (node.in(0).shape()[axis] != node.out().shape()[axis])
      stretched.push_back(axis);
  node.give(0, reduce(Combine::Sum, node.cotangent(), stretched));
}

void differentiate(const Slice &op, const Backward &node) {
  Value g = node.cotangent();
  for (int64_t axis = 0; axis < g.rank(); ++axis)
    g = spread(g, axis, op.starts[axis], op.steps[axis], node.in(0).shape()[axis]);
  node.give(0, g);
}

void differentiate(const Pad &op, const Backward &node) {
  node.give(0, slice(node.cotangent(), op.low, node.in(0).shape(), Axes(op.low.size(), 1)));
}

void differentiate(const Concat &op, const Backward &node) {
  const Value g = node.cotangent();
  int64_t start = 0;
  for (size_t i = 0; i < node.node().operands.size(); ++i) {
    const int64_t count = node.in(i).shape()[op.axis];
    node.give(i, sliceAxis(g, op.axis, start, count));
    start += count;
  }
}

void differentiate(const Gather &op, const Backward &node) {
  // A scatter adds an element's updates one after another, so a table of a few rows is better
  // served by a sum for each row.
  constexpr int64_t fewRows = 4;
  constexpr int64_t manyIndices = 256;
  const Value indices = node.in(1);
  const Value g = node.cotangent();
  const int64_t rows = node.in(0).shape()[op.axis];
  if (rows <= fewRows && indices.shape()[op.axis] >= manyIndices) {
    const Value each = unsqueeze(indices, op.axis);
    const Value row = iota(node.function(), each.dtype(),
                           withExtent(Shape(each.rank(), 1), op.axis, rows), op.axis);
    const Value sums =
        reduce(Combine::Sum, where(equal(each, row), unsqueeze(g, op.axis), 0), {op.axis + 1});
    return node.give(0, squeeze(sums, {op.axis + 1}));
  }
  // One pick from each line, as of a label among logits, joins the pointwise work that is being
  // done on those lines anyway. A probability near 1 is then not rounded before 1 is subtracted.
  if (indices.shape()[op.axis] == 1 && rows <= INT32_MAX && node.isPointwiseSoFar(0)) {
    const Value place = convert(clamp(indices, -1, rows), DType::I32);
    const Value row =
        iota(node.function(), DType::I32, withExtent(Shape(g.rank(), 1), op.axis, rows), op.axis);
    return node.give(0, where(equal(place, row), g, 0));
  }
  node.giveAt(0, indices, g, op.axis);
}

void differentiate(const Scatter &op, const Backward &node) {
  if (op.combine == Combine::Sum) {
    node.give(2, gather(node.cotangent(), node.in(1), op.axis));
    node.give(0, node.cotangent());
  } else if (op.combine == Combine::Replace) {
    differentiateReplace(node, op.axis);
  } else if (op.combine == Combine::Product) {
    differentiateProduct(node, op.axis);
  } else {
    differentiateExtreme(node, op.axis);
  }
}

} // namespace quadrel::ir
