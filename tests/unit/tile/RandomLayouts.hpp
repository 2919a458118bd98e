// Seeded layouts and views, and what brute force says that their blocks hold.
#pragma once

#include "compiler/kernel/View.hpp"
#include "lib/tile/Layout.hpp"
#include "tests/support/Case.hpp"

#include <numeric>

namespace quadrel::compiler {

using test::Random;
using tile::Layout;

constexpr int32_t untouched = -1;

inline Shape randomShape(Random &random) {
  Shape shape(random.between(1, 4));
  for (int64_t &size : shape)
    size = random.choose<int64_t>({1, 2, 3, 4, 6, 7, 10});
  return shape;
}

inline Axes randomOrder(Random &random, int64_t count) {
  Axes order;
  for (int64_t i = 0; i < count; ++i)
    order.insert(order.begin() + random.between(0, i), i);
  return order;
}

inline View randomView(Random &random, const Shape &shape) {
  View view = View::contiguous(shape);
  for (int64_t step = random.between(0, 4); step > 0; --step) {
    const int64_t axis = random.between(0, view.rank() - 1);
    Shape next = view.shape();
    if (random.chance(0.3)) {
      view = view.transposed(randomOrder(random, view.rank()));
    } else if (random.chance(0.5)) {
      const int64_t stride = random.choose<int64_t>({1, 1, 2, -1, -3});
      const int64_t start = random.between(0, next[axis] - 1);
      const int64_t most = 1 + ((stride > 0 ? next[axis] - 1 - start : start) / std::abs(stride));
      view = view.sliced(axis, start, random.between(1, most), stride).value_or(view);
    } else if (next[axis] == 1) {
      next[axis] = 3;
      view = view.broadcast(next);
    } else {
      const int64_t count = elementCount(next);
      const int64_t factor = std::gcd(count, random.between(1, 12));
      view = view.reshaped({count / factor, factor}).value_or(view);
    }
  }
  return view;
}

/// A source may hold only a serial piece of its tensor. A destination may have halos and replicas.
inline Layout randomLayout(Random &random, const Shape &shape, bool isDestination) {
  Layout layout;
  for (const int64_t size : shape) {
    tile::Split split = tile::Split::of(size, random.between(1, size));
    if (random.chance(0.2)) {
      split.origin = random.between(isDestination ? -2 : 0, size - 1);
      split.limit = random.between(std::max<int64_t>(split.origin, 0) + 1, size);
      split.parts = ceilDiv(split.limit - split.origin, split.step);
    }
    split.extent += isDestination && random.chance(0.3) ? 2 : 0;
    layout.axes.push_back(split);
  }
  int64_t stride = 1;
  for (const int64_t axis : randomOrder(random, std::ssize(shape))) {
    if (isDestination && random.chance(0.2))
      stride *= layout.replicas.emplace_back(random.between(2, 3), stride).count;
    layout.axes[axis].blockStride = stride;
    stride *= layout.axes[axis].parts;
  }
  return layout;
}

/// For each place in a block, the address under `view` of the element that belongs there.
inline std::vector<int32_t> addressesIn(const Layout &layout, int64_t block, const View &view) {
  std::vector<int32_t> addresses;
  for (int64_t place = 0; place < layout.blockElements(); ++place) {
    int64_t address = view.offset;
    bool held = true;
    for (int64_t axis = view.rank() - 1, rest = place; axis >= 0; --axis) {
      const tile::Split &split = layout.axes[axis];
      const int64_t index = split.begin(split.partOf(block)) + (rest % split.extent);
      rest /= split.extent;
      held &= index >= 0 && index < split.limit;
      address += held ? view.displacement(axis, index) : 0;
    }
    addresses.push_back(held ? address : untouched);
  }
  return addresses;
}

} // namespace quadrel::compiler
