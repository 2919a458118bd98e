// Helpers for mapping tensors and for naming vertices.
#pragma once

#include "quadrel/graph/Graph.hpp"

#include <climits>

namespace quadrel {
namespace util {

/// Spreads elements evenly, in order, over as many tiles as can each have `minElementsPerTile`,
/// and splits only at multiples of `grainSize`. By default those are 128 bytes and one vector. It
/// starts `offset` tiles from the first, or if it descends, from the last, and wraps around.
QUADREL_API Graph::TileToTensorMapping
calcLinearTileMapping(const Graph &graph, std::vector<std::size_t> shape,
                      unsigned minElementsPerTile, unsigned grainSize, unsigned offset = 0,
                      bool ascendingOrder = true);
QUADREL_API Graph::TileToTensorMapping calcLinearTileMapping(const Graph &graph,
                                                             const Tensor &tensor,
                                                             unsigned offset = 0,
                                                             bool ascendingOrder = true);

inline void mapTensorLinearlyWithOffset(Graph &graph, const Tensor &tensor, unsigned offset = 0,
                                        bool ascendingOrder = true) {
  graph.setTileMapping(tensor, calcLinearTileMapping(graph, tensor, offset, ascendingOrder));
}
inline void mapTensorLinearlyWithOffset(Graph &graph, const Tensor &tensor,
                                        unsigned minElementsPerTile, unsigned grainSize,
                                        unsigned offset, bool ascendingOrder = true) {
  graph.setTileMapping(tensor, calcLinearTileMapping(graph, tensor.shape(), minElementsPerTile,
                                                     grainSize, offset, ascendingOrder));
}
inline void mapTensorLinearly(Graph &graph, const Tensor &tensor) {
  mapTensorLinearlyWithOffset(graph, tensor);
}
inline void mapTensorLinearly(Graph &graph, const Tensor &tensor, unsigned minElementsPerTile,
                              unsigned grainSize) {
  mapTensorLinearlyWithOffset(graph, tensor, minElementsPerTile, grainSize, 0);
}

inline std::vector<Interval> flattenIntervals(const std::vector<std::vector<Interval>> &regions) {
  std::vector<Interval> all;
  for (const std::vector<Interval> &region : regions)
    all.insert(all.end(), region.begin(), region.end());
  return all;
}
inline std::size_t intervalSequenceNumElements(const std::vector<std::vector<Interval>> &regions) {
  std::size_t count = 0;
  for (const Interval &interval : flattenIntervals(regions))
    count += interval.size();
  return count;
}

#define QUADREL_LIMITS                                                                             \
  unsigned minElements = 0, unsigned maxElements = UINT_MAX,                                       \
           unsigned maxElementsPerRegion = UINT_MAX

/// Shares regions evenly, in order, among at most `maxPartitions` parts, or more if one would have
/// over `maxElements`. Each has at least `minElements`, and they part only at multiples of
/// `grainSize`. A region is an interval, or in the second form a list of them.
QUADREL_API std::vector<std::vector<Interval>> splitRegions(const std::vector<Interval> &regions,
                                                            unsigned grainSize,
                                                            unsigned maxPartitions, QUADREL_LIMITS);
QUADREL_API std::vector<std::vector<std::vector<Interval>>>
splitRegions(const std::vector<std::vector<Interval>> &regions, unsigned grainSize,
             unsigned maxPartitions, QUADREL_LIMITS);
/// With a part for each of a tile's workers.
inline std::vector<std::vector<Interval>>
splitRegionsBetweenWorkers(const DeviceTarget &target, const std::vector<Interval> &regions,
                           unsigned grainSize, QUADREL_LIMITS) {
  return splitRegions(regions, grainSize, target.getNumWorkerContexts(), minElements, maxElements,
                      maxElementsPerRegion);
}
inline std::vector<std::vector<std::vector<Interval>>>
splitRegionsBetweenWorkers(const DeviceTarget &target,
                           const std::vector<std::vector<Interval>> &regions, unsigned grainSize,
                           QUADREL_LIMITS) {
  return splitRegions(regions, grainSize, target.getNumWorkerContexts(), minElements, maxElements,
                      maxElementsPerRegion);
}

#undef QUADREL_LIMITS
#define QUADREL_TAIL                                                                               \
  const DebugContext &debugContext = {},                                                           \
                     TensorCloneMethod method = TensorCloneMethod::PRESERVE_ORDER_UNLESS_ALIASES

/// A clone on the same tiles of another chip.
QUADREL_API Tensor cloneToIpu(Graph &graph, const Tensor &tensor, unsigned ipu, QUADREL_TAIL);

} // namespace util

namespace detail {

/// Copies a tensor to its clone, in which elements may repeat.
QUADREL_API Tensor fillClone(const Tensor &tensor, Tensor clone, program::Sequence &program,
                             const DebugContext &debugContext);

} // namespace detail

namespace util {

inline Tensor copyToIpu(Graph &graph, const Tensor &tensor, program::Sequence &program,
                        unsigned ipu, QUADREL_TAIL) {
  return detail::fillClone(tensor, cloneToIpu(graph, tensor, ipu, debugContext, method), program,
                           debugContext);
}

/// A clone that holds the tensor's values.
inline Tensor duplicate(Graph &graph, const Tensor &tensor, program::Sequence &program,
                        QUADREL_TAIL) {
  return detail::fillClone(tensor, graph.clone(tensor, debugContext, method), program,
                           debugContext);
}

#undef QUADREL_TAIL

/// These broadcast views to a shape, or to one another's, as NumPy does.
QUADREL_API void broadcastToMatch(Tensor &tensor, const std::vector<std::size_t> &shape);
QUADREL_API void broadcastToMatch(Tensor &a, Tensor &b);
inline void broadcastToMatch(Tensor &a, Tensor &b, Tensor &c) {
  broadcastToMatch(a, b);
  broadcastToMatch(b, c);
  broadcastToMatch(a, c);
}
inline void expandToMatchRanks(Tensor &a, Tensor &b) {
  while (a.rank() != b.rank()) {
    Tensor &lower = a.rank() < b.rank() ? a : b;
    lower = lower.expand({0});
  }
}
inline bool canBroadcastToMatch(const Tensor &a, const Tensor &b) {
  for (unsigned back = 1; back <= a.rank() && back <= b.rank(); ++back) {
    const std::size_t first = a.dim(a.rank() - back);
    const std::size_t second = b.dim(b.rank() - back);
    if (first != second && first != 1 && second != 1)
      return false;
  }
  return true;
}

} // namespace util

namespace detail {

inline std::string templateArgument(const std::string &text) { return text; }
inline std::string templateArgument(const char *text) { return text; }
inline std::string templateArgument(const Type &type) { return type.toString(); }
inline std::string templateArgument(bool value) { return value ? "true" : "false"; }
template <typename T>
typename std::enable_if<std::is_integral<T>::value, std::string>::type templateArgument(T value) {
  return std::to_string(value);
}

} // namespace detail

namespace util {

/// templateVertex("Scale", HALF, 4) is "Scale<half,4>".
template <typename... Arguments>
std::string templateVertex(const std::string &name, const Arguments &...arguments) {
  std::string list;
  for (const std::string &text : std::vector<std::string>{detail::templateArgument(arguments)...})
    list += (list.empty() ? "<" : ",") + text;
  return list.empty() ? name : name + list + ">";
}

} // namespace util
} // namespace quadrel
