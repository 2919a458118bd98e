// Primitives that combine or order elements along axes.
#include "lib/ir/reference/Arithmetic.hpp"
#include "lib/ir/reference/Primitives.hpp"
#include "lib/support/Elements.hpp"
#include "lib/support/Strided.hpp"

#include <algorithm>
#include <numeric>

namespace quadrel::ir::reference {
namespace {

/// The elements of a dense array that differ only in their index on one axis.
struct Line {
  int64_t number = 0;
  int64_t first = 0;
  int64_t stride = 1;
  int64_t count = 0;

  int64_t operator[](int64_t index) const { return first + (index * stride); }
};

Line lineOf(const Shape &shape, int64_t axis, int64_t number) {
  int64_t stride = 1;
  for (size_t inner = axis + 1; inner < shape.size(); ++inner)
    stride *= shape[inner];
  return {number, (number / stride * stride * shape[axis]) + (number % stride), stride,
          shape[axis]};
}

void forEachLine(const Shape &shape, int64_t axis, const std::function<void(const Line &)> &visit) {
  const int64_t lines = elementCount(shape) / std::max<int64_t>(shape[axis], 1);
  for (int64_t number = 0; number < lines; ++number)
    visit(lineOf(shape, axis, number));
}

template <typename Lane> bool sortsBefore(Lane a, Lane b) {
  return a < b || (std::isnan(b) && !std::isnan(a));
}

} // namespace

ArrayView compute(const Scatter &op, const Views &operands, const TensorType &result) {
  return withLane(result.dtype, [&]<typename Lane>(Lane) {
    auto data = elementsOf<Lane>(operands[0].dense());
    const auto indices = elementsOf<int64_t>(operands[1].dense());
    const auto updates = elementsOf<Lane>(operands[2].dense());
    forEachLine(operands[2].shape, op.axis, [&](const Line &from) {
      const Line to = lineOf(result.shape, op.axis, from.number);
      for (int64_t i = 0; i < from.count; ++i)
        if (const int64_t index = indices[from[i]]; index >= 0 && index < to.count)
          data[to[index]] = combine(op.combine, data[to[index]], updates[from[i]]);
    });
    return arrayOf(result, data);
  });
}

ArrayView compute(const Reduce &op, const Views &operands, const TensorType &result) {
  const ArrayView &x = operands[0];
  Axes strides = rowMajorStrides(result.shape);
  int64_t count = 1;
  for (const int64_t axis : op.axes) {
    strides[axis] = 0;
    count *= x.shape[axis];
  }
  return withLane(result.dtype, [&]<typename Lane>(Lane) {
    std::vector<Lane> totals(result.size(), identity<Lane>(op.combine, result.dtype));
    std::vector<Lane> values;
    forEachRun(x.shape, {x.strides, strides}, [&](const StridedRun &run) {
      values.resize(run.count);
      loadElements(x.dtype(), x.at(run.offsets[0]), run.strides[0], run.count, values.data());
      for (int64_t i = 0; i < run.count; ++i) {
        Lane &total = totals[run.offsets[1] + (i * run.strides[1])];
        total = combine(op.combine, total, values[i]);
      }
    });
    if (op.combine == Combine::Mean)
      for (Lane &total : totals)
        total /= static_cast<Lane>(count);
    return arrayOf(result, totals);
  });
}

ArrayView compute(const ArgReduce &op, const Views &operands, const TensorType &result) {
  return withLane(operands[0].dtype(), [&]<typename Lane>(Lane) {
    const auto values = elementsOf<Lane>(operands[0].dense());
    const auto beats = [&](Lane a, Lane b) {
      return (op.combine == Combine::Max ? a > b : a < b) || (std::isnan(a) && !std::isnan(b));
    };
    std::vector<int64_t> winners(result.size());
    forEachLine(operands[0].shape, op.axis, [&](const Line &line) {
      int64_t &best = winners[line.number];
      for (int64_t i = 1; i < line.count; ++i)
        if (op.last ? !beats(values[line[best]], values[line[i]])
                    : beats(values[line[i]], values[line[best]]))
          best = i;
    });
    return arrayOf(result, winners);
  });
}

ArrayView compute(const Scan &op, const Views &operands, const TensorType &result) {
  return withLane(result.dtype, [&]<typename Lane>(Lane) {
    auto values = elementsOf<Lane>(operands[0].dense());
    forEachLine(result.shape, op.axis, [&](const Line &line) {
      for (int64_t i = 1; i < line.count; ++i)
        values[line[i]] = combine(op.combine, values[line[i - 1]], values[line[i]]);
    });
    return arrayOf(result, values);
  });
}

ArrayView compute(const Sort &op, const Views &operands, const TensorType &result) {
  return withLane(operands[0].dtype(), [&]<typename Lane>(Lane) {
    const auto values = elementsOf<Lane>(operands[0].dense());
    std::vector<int64_t> indices(result.size());
    std::vector<int64_t> order(result.shape[op.axis]);
    forEachLine(result.shape, op.axis, [&](const Line &line) {
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, [&](int64_t a, int64_t b) {
        const Lane first = values[line[op.descending ? b : a]];
        const Lane second = values[line[op.descending ? a : b]];
        return sortsBefore(first, second) || (!sortsBefore(second, first) && a < b);
      });
      for (int64_t i = 0; i < line.count; ++i)
        indices[line[i]] = order[i];
    });
    return arrayOf(result, indices);
  });
}

} // namespace quadrel::ir::reference
