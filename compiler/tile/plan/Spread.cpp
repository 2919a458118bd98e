#include "compiler/tile/plan/Spread.hpp"

#include <algorithm>

namespace quadrel::compiler {
namespace {

int64_t blocksOf(const Shape &shape, const Shape &extents) {
  int64_t blocks = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    blocks *= ceilDiv(shape[axis], extents[axis]);
  return blocks;
}

/// The least extent, from `least` on, that nests in the present one. Any does, in a whole axis.
int64_t nesting(int64_t size, int64_t extent, int64_t least) {
  if (extent >= size)
    return std::min(least, size);
  while (least < extent && extent % least != 0)
    ++least;
  return std::min(least, extent);
}

/// Cuts each axis from `first` on as finely as the tiles allow.
void cutGreedily(const Shape &shape, Shape &extents, size_t first, int64_t tiles) {
  for (size_t axis = first; axis < shape.size(); ++axis) {
    const int64_t others = blocksOf(shape, extents) / ceilDiv(shape[axis], extents[axis]);
    extents[axis] = nesting(shape[axis], extents[axis], ceilDiv(shape[axis], tiles / others));
  }
}

Shape spreadElements(const Shape &shape, Shape coarse, int64_t tiles, int64_t leastElements) {
  for (size_t axis = 0; axis < shape.size(); ++axis)
    coarse[axis] = std::min(coarse[axis], shape[axis]);
  for (size_t axis = 0; blocksOf(shape, coarse) > tiles; axis = (axis + 1) % shape.size())
    coarse[axis] = std::min(coarse[axis] * 2, shape[axis]);
  tiles = std::clamp(elementCount(shape) / leastElements, blocksOf(shape, coarse), tiles);

  Shape best = coarse;
  cutGreedily(shape, best, 0, tiles);
  // The greedy cut can leave half the tiles idle, as 800 rows do. Thicker slabs, cut again, may
  // not.
  const Shape greedy = best;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    for (int64_t thickness = 2; thickness <= 8 && greedy[axis] < coarse[axis]; ++thickness) {
      Shape trial = coarse;
      std::copy_n(greedy.begin(), axis, trial.begin());
      trial[axis] = nesting(shape[axis], coarse[axis], greedy[axis] * thickness);
      cutGreedily(shape, trial, axis + 1, tiles);
      if (elementCount(trial) * 10 < elementCount(best) * 9)
        best = trial;
    }
  }
  return best;
}

} // namespace

Shape spread(Shape shape, Shape coarse, int64_t tiles, int64_t leastElements, int64_t grain) {
  if (shape.empty() || shape.back() % grain != 0)
    return spreadElements(shape, std::move(coarse), tiles, leastElements);
  shape.back() /= grain;
  coarse.back() = ceilDiv(coarse.back(), grain);
  Shape extents = spreadElements(shape, std::move(coarse), tiles, ceilDiv(leastElements, grain));
  extents.back() *= grain;
  return extents;
}

Shape coarseFor(const Shape &shape, const tile::Layout &wanted, DType type, const Target &target) {
  Axes steps;
  for (size_t axis = 0; axis < wanted.axes.size(); ++axis)
    steps.push_back(shape[axis] /
                    std::max<int64_t>(wanted.axes[axis].limit - wanted.axes[axis].origin, 1));
  const auto most = std::ranges::max_element(steps);
  if (target.meshLinkBytesPerCycle == 0 || most == steps.end() || *most < 2)
    return wanted.extents();
  const int64_t serial = most - steps.begin();
  Shape others = shape;
  others[serial] = 1;
  Shape coarse =
      spread(others, others, target.tiles, 1, ceilDiv(target.exchangeWordBytes, sizeOf(type)));
  coarse[serial] = shape[serial];
  return coarse;
}

} // namespace quadrel::compiler
