#include "compiler/tile/plan/Space.hpp"

namespace quadrel::compiler {

tile::Layout operandLayout(const Access &access, const tile::Layout &grid) {
  tile::Layout result;
  std::vector<bool> indexed(grid.axes.size());
  for (size_t dim = 0; dim < access.dims.size(); ++dim) {
    const Index &index = access.dims[dim];
    const int64_t size = access.operand.view.extent(dim);
    if (index.axis == Index::none) {
      result.axes.push_back(tile::Split::of(size, size));
      continue;
    }
    indexed[index.axis] = true;
    const tile::Split &axis = grid.axes[index.axis];
    result.axes.push_back({size, index.origin + (axis.origin * index.scale),
                           std::min(size, index.origin + index.span(axis.limit)),
                           axis.step * index.scale, index.span(axis.extent), axis.parts,
                           axis.blockStride});
  }
  for (size_t axis = 0; axis < grid.axes.size(); ++axis)
    if (!indexed[axis] && grid.axes[axis].parts > 1)
      result.replicas.push_back({grid.axes[axis].parts, grid.axes[axis].blockStride});
  return result;
}

bool Space::needsEpilogue() const {
  const ScalarBody &body = epilogue.body;
  return body.results.size() > 1 || heldType != epilogue.resultTypes.front() ||
         body.instructions[body.results.front()].kind != Instruction::Kind::Anchor;
}

bool Space::finishesInPlace() const {
  return heldType && sizeOf(*heldType) == sizeOf(epilogue.resultTypes.front());
}

int64_t Space::partialsOn(const tile::Layout &grid) const {
  const auto reduced = reducedAxis();
  return reduced ? grid.axes[*reduced].parts : 1;
}

tile::Layout Space::locate(tile::Layout grid) const {
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    grid.axes[axis].size = axes[axis].wholeExtent();
    grid.axes[axis].origin += axes[axis].origin;
    grid.axes[axis].limit += axes[axis].origin;
  }
  return grid;
}

tile::Layout Space::resultLayout(const tile::Layout &grid) const {
  tile::Layout result;
  if (const int64_t partials = partialsOn(grid); partials > 1) {
    result.axes.push_back(tile::Split::of(partials, 1));
    result.axes.back().blockStride = grid.axes[*reducedAxis()].blockStride;
  }
  for (const int64_t axis : resultAxes)
    result.axes.push_back(grid.axes[axis]);
  return result;
}

Space windowOf(Space space, const Box &window) {
  for (size_t i = 0; i < space.axes.size(); ++i) {
    Axis &axis = space.axes[i];
    axis.whole = axis.extent;
    axis.origin = window.low[i];
    axis.extent = window.high[i] - window.low[i];
  }
  return space;
}

} // namespace quadrel::compiler
