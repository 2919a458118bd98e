#include "quadrel/graph/Utilities.hpp"

#include "lib/ir/Ops.hpp"
#include "poplar/api/Access.hpp"

#include <algorithm>

namespace quadrel::util {

using namespace detail;

namespace {

using Intervals = std::vector<Interval>;

/// Where each of the even shares ends. There are at most `most`, unless one would pass `largest`.
std::vector<size_t> sharesOf(size_t elements, size_t grain, size_t most, size_t least,
                             size_t largest) {
  if (grain == 0 || most == 0 || largest < grain)
    fail<OperationError>(
        "cannot split regions into {} parts of at most {} elements, in grains of {}", most, largest,
        grain);
  const size_t grains = ceilDiv(elements, grain);
  const size_t shares = std::max<size_t>(
      std::clamp<size_t>(grains / std::max<size_t>(ceilDiv(least, grain), 1), 1, most),
      ceilDiv(grains, largest / grain));
  std::vector<size_t> ends;
  for (size_t share = 1; share <= shares && elements > 0; ++share)
    ends.push_back(std::min<size_t>(ceilDiv(grains * share, shares) * grain, elements));
  return ends;
}

} // namespace

std::vector<std::vector<Intervals>> splitRegions(const std::vector<Intervals> &regions,
                                                 unsigned grainSize, unsigned maxPartitions,
                                                 unsigned minElements, unsigned maxElements,
                                                 unsigned maxElementsPerRegion) {
  const std::vector<size_t> ends =
      sharesOf(intervalSequenceNumElements(regions), grainSize, maxPartitions, minElements,
               std::min(maxElements, maxElementsPerRegion) < grainSize ? 0 : maxElements);
  const size_t longest = size_t{maxElementsPerRegion} / grainSize * grainSize;
  std::vector<std::vector<Intervals>> shares(ends.size());
  size_t done = 0;
  for (const Intervals &region : regions) {
    // What the open region of the open share can still take.
    size_t room = 0;
    for (const Interval &interval : region)
      for (size_t first = interval.begin(); first < interval.end();) {
        const auto end = std::ranges::upper_bound(ends, done);
        std::vector<Intervals> &share = shares[end - ends.begin()];
        if (room == 0) {
          share.emplace_back();
          room = std::min(longest, *end - done);
        }
        const size_t count = std::min(interval.end() - first, room);
        share.back().emplace_back(first, first + count);
        first += count;
        done += count;
        room -= count;
      }
  }
  return shares;
}

std::vector<Intervals> splitRegions(const Intervals &regions, unsigned grainSize,
                                    unsigned maxPartitions, unsigned minElements,
                                    unsigned maxElements, unsigned maxElementsPerRegion) {
  std::vector<Intervals> apart;
  apart.reserve(regions.size());
  for (const Interval &region : regions)
    apart.push_back({region});
  std::vector<Intervals> shares;
  for (const std::vector<Intervals> &share : splitRegions(
           apart, grainSize, maxPartitions, minElements, maxElements, maxElementsPerRegion))
    shares.push_back(flattenIntervals(share));
  return shares;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the type is PopLibs'
Graph::TileToTensorMapping calcLinearTileMapping(const Graph &graph, std::vector<size_t> shape,
                                                 unsigned minElementsPerTile, unsigned grainSize,
                                                 unsigned offset, bool ascendingOrder) {
  const size_t tiles = graph.getTarget().getNumTiles();
  Graph::TileToTensorMapping mapping(tiles);
  const std::vector<size_t> ends =
      sharesOf(elementCount(shapeOf(shape)), grainSize, tiles, minElementsPerTile, INT64_MAX / 2);
  for (size_t share = 0; share < ends.size(); ++share) {
    const size_t tile = (offset + share) % tiles;
    mapping[ascendingOrder ? tile : tiles - 1 - tile].emplace_back(share == 0 ? 0 : ends[share - 1],
                                                                   ends[share]);
  }
  return mapping;
}

Graph::TileToTensorMapping calcLinearTileMapping(const Graph &graph, const Tensor &tensor,
                                                 unsigned offset, bool ascendingOrder) {
  constexpr unsigned leastBytes = 128;
  const Type type = tensor.elementType();
  return calcLinearTileMapping(graph, tensor.shape(), leastBytes / type.size(),
                               graph.getTarget().getVectorWidth(type), offset, ascendingOrder);
}

Tensor cloneToIpu(Graph &graph, const Tensor &tensor, unsigned ipu,
                  const DebugContext &debugContext, TensorCloneMethod method) {
  const GraphState &state = Access::state(graph);
  const int64_t tiles = state.shared->target.tiles;
  if (ipu >= state.target.devices)
    fail<MappingError>("there is no chip {}: the graph has {}", ipu, state.target.devices);
  const int64_t first = state.tiles[ipu * state.target.tiles] / tiles * tiles;
  Tensor copy = graph.clone(tensor, debugContext, method);
  for (auto &[start, piece] : state.shared->variables.back().pieces)
    piece.tile = static_cast<Index>(first + (piece.tile % tiles));
  return copy;
}

void broadcastToMatch(Tensor &tensor, const std::vector<size_t> &shape) {
  View view = viewOf(tensor);
  const Shape sizes = shapeOf(shape);
  if (view.dims.size() < sizes.size())
    view.dims.insert(view.dims.begin(), sizes.size() - view.dims.size(), {});
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    if (view.dims[axis].size == 1)
      view.dims[axis] = {sizes[axis], 0};
  if (view.shape() != sizes)
    fail<OperationError>("a tensor of shape {} does not broadcast to {}",
                         toString(viewOf(tensor).shape()), toString(sizes));
  tensor = Access::tensor(tensor, std::move(view));
}

void broadcastToMatch(Tensor &a, Tensor &b) {
  if (!canBroadcastToMatch(a, b))
    fail<OperationError>("tensors of shapes {} and {} do not broadcast to one", a.shapeToString(),
                         b.shapeToString());
  const Shape shape = ir::broadcastShapes(viewOf(a).shape(), viewOf(b).shape());
  for (Tensor *tensor : {&a, &b})
    broadcastToMatch(*tensor, std::vector<size_t>(shape.begin(), shape.end()));
}

} // namespace quadrel::util

namespace quadrel::detail {

// A clone is one variable. If it repeats elements, each is copied at its first appearance.
Tensor fillClone(const Tensor &tensor, Tensor clone, program::Sequence &program,
                 const DebugContext &debugContext) {
  if (!clone.containsAliases()) {
    program.add(program::Copy(tensor, clone, false, debugContext));
    return clone;
  }
  std::set<int64_t> seen;
  std::vector<Interval> firsts;
  size_t index = 0;
  for (const mapped::Run &run : runsOf(viewOf(clone)))
    for (int64_t i = 0; i < run.count; ++i, ++index)
      if (!seen.insert(run.start + (i * run.stride)).second)
        continue;
      else if (!firsts.empty() && firsts.back().end() == index)
        firsts.back() = {firsts.back().begin(), index + 1};
      else
        firsts.emplace_back(index, index + 1);
  program.add(program::Copy(concat(tensor.flatten().slices(firsts)),
                            concat(clone.flatten().slices(firsts)), false, debugContext));
  return clone;
}

} // namespace quadrel::detail
