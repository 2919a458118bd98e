#include "poplar/compiler/Homes.hpp"

#include "compiler/tile/plan/Indexed.hpp"
#include "compiler/tile/system/AllReduce.hpp"

namespace quadrel::mapped {

Home homeOf(const TensorType &type, const Target &target, TileRange tiles) {
  Target own = target;
  own.tiles = tiles.count;
  return {compiler::homeLayout({type.dtype, compiler::atLeastVector(type.shape)}, own),
          tiles.first};
}

Home ringHomeOf(int64_t size, Index members, TileRange tiles) {
  return {compiler::allReduceLayout(size, members, tiles.count), tiles.first};
}

bool forEachStretch(const tile::Layout &layout, const std::function<bool(const Stretch &)> &visit) {
  const Shape inTensor = rowMajorStrides(layout.shape());
  const Shape inBlock = rowMajorStrides(layout.extents());
  // Every axis after this one is whole in each block.
  size_t last = layout.axes.size() - 1;
  while (last > 0 && layout.axes[last].extent == layout.axes[last].size)
    --last;
  const std::function<bool(size_t, const Stretch &)> walk = [&](size_t axis, const Stretch &base) {
    const tile::Split &split = layout.axes[axis];
    for (int64_t i = 0; i < split.size; i += axis == last ? split.step : 1) {
      const int64_t part = i / split.step;
      const Stretch next{base.start + (i * inTensor[axis]), split.count(part) * inTensor[axis],
                         base.block + (part * split.blockStride),
                         base.offset + (i % split.step * inBlock[axis])};
      if (!(axis == last ? visit(next) : walk(axis + 1, next)))
        return false;
    }
    return true;
  };
  return walk(0, {});
}

void mapAs(Variable &variable, const Home &home) {
  forEachStretch(home.layout, [&](const Stretch &stretch) {
    variable.map(stretch.start, stretch.start + stretch.count,
                 static_cast<Index>(home.firstTile + stretch.block));
    return true;
  });
}

bool isWholeVariable(const Graph &graph, const View &view) {
  if (view.joined || view.offset != 0 || view.size() == 0 ||
      view.size() != graph.variables[view.variable].size)
    return false;
  return std::ranges::equal(view.dims, rowMajor(view.shape()), [](Dim own, Dim dense) {
    return own.size == 1 || own.stride == dense.stride;
  });
}

bool liesAs(const Graph &graph, const View &view, const Home &home) {
  return isWholeVariable(graph, view) && view.size() == elementCount(home.layout.shape()) &&
         forEachStretch(home.layout, [&](const Stretch &stretch) {
           const Variable::Piece piece = graph.variables[view.variable].pieceAt(stretch.start);
           return piece.tile == home.firstTile + stretch.block &&
                  piece.end >= stretch.start + stretch.count;
         });
}

bool claim(const Graph &graph, const View &view, const Home &home, Homes &homes) {
  if (!isWholeVariable(graph, view))
    return false;
  if (const auto known = homes.find(view.variable); known != homes.end())
    return known->second == home;
  return liesAs(graph, view, home) && homes.emplace(view.variable, home).second;
}

} // namespace quadrel::mapped
