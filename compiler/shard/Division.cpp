#include "compiler/shard/Division.hpp"

#include <algorithm>

namespace quadrel::compiler {

std::optional<Box> Division::windowOf(const Box &whole, int64_t way) const {
  if (axis == Index::none)
    return way == 0 || repeated ? std::optional(whole) : std::nullopt;
  Box window = whole;
  window.low[axis] = whole.low[axis] + split.bounds[way];
  window.high[axis] = std::min(whole.high[axis], whole.low[axis] + split.bounds[way + 1]);
  return window.volume() > 0 ? std::optional(std::move(window)) : std::nullopt;
}

Division divideCombining(const IterationSpace &space, const Box &result, int64_t ways) {
  const Shape shape = result.shape();
  auto found = std::ranges::find_if(shape, [&](int64_t extent) { return extent >= ways; });
  if (found == shape.end())
    found = std::ranges::max_element(shape);
  const int64_t dim = found - shape.begin();
  return {dim, Split::blocks(*found, ways, space.axes[space.resultAxes[dim]].grain)};
}

Division divideTable(const IterationSpace &space, const Box &table, int64_t ways) {
  const Shape shape = table.shape();
  for (const int64_t axis : space.resultAxes)
    if (axis < std::ssize(shape) && shape[axis] >= ways)
      return {axis, Split::blocks(shape[axis], ways, 1)};
  return {};
}

} // namespace quadrel::compiler
