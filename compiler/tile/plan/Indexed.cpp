#include "compiler/tile/plan/Indexed.hpp"

#include "compiler/tile/plan/Spread.hpp"

#include <numeric>
#include <utility>

namespace quadrel::compiler {
namespace {

using Arguments = IndexArguments<int64_t>;

/// How a frame is seen as [A, V, C]. Its table axes are those from `first` up to `end`.
struct Indexing {
  int64_t first = 0;
  int64_t end = 0;
  int64_t before = 1;
  int64_t length = 1;
  int64_t after = 1;

  Indexing(const Shape &frame, const Shape &lines)
      : end(std::ssize(frame)), before(lines[0]), length(lines[1]), after(lines[2]) {
    while (first < end && before % frame[first] == 0)
      before /= frame[first++];
    while (first < end && after % frame[end - 1] == 0)
      after /= frame[--end];
  }

  bool isTableAxis(int64_t axis) const { return axis >= first && axis < end; }
};

/// For blocks of rank 3. Each shape has the strides of one buffer.
Arguments argumentsForLines(const Shape &extents, const Shape &table, const Shape &indices,
                            const Shape &values, int64_t length) {
  Arguments arguments{.tableAxes = {{length, table[1]}}, .length = length, .positionStride = 1};
  for (size_t axis = 0; axis < 3; ++axis)
    arguments.loops.push_back(
        {extents[axis], axis == 1 ? 0 : table[axis], indices[axis], values[axis]});
  return arguments;
}

Shape valueExtents(const Space &space, const Shape &block) {
  Shape extents;
  for (const int64_t axis : space.resultAxes)
    extents.push_back(block[axis]);
  return extents;
}

/// The walk of a vertex on a block of a space that describeInPlace() made.
struct BlockWalk {
  IndexWalk walk;
  Axes ownAxes;
  Arguments arguments;

  BlockWalk(const Space &space, const Indexing &indexing, const Shape &block)
      : arguments{.length = indexing.length, .positionStride = indexing.after} {
    const int64_t rank = indexAxisOf(space) - 1;
    const Shape table = rowMajorStrides({block.begin(), block.begin() + rank});
    const Shape indices = space.inputs[0].strides(block);
    const Shape values = space.inputs.size() > 1 ? space.inputs[1].strides(block)
                                                 : rowMajorStrides(valueExtents(space, block));
    const Shape positions{indexing.length * indexing.after, 0, 1};
    for (size_t dim = 0; dim < values.size(); ++dim)
      if (const int64_t axis = space.resultAxes[dim]; block[axis] > 1)
        arguments.loops.push_back({block[axis], axis < rank ? table[axis] : 0, indices[dim],
                                   values[dim], axis < rank ? 0 : positions[axis - rank]});
    if (arguments.loops.empty())
      arguments.loops.push_back({.extent = 1});
    for (int64_t axis = indexing.first; axis < indexing.end; ++axis) {
      arguments.tableAxes.push_back({space.axes[axis].extent, table[axis]});
      ownAxes.push_back(axis);
    }
    const Arguments::Loop &last = arguments.loops.back();
    walk = {space.inputs[0].type, std::ssize(arguments.loops), std::ssize(ownAxes),
            last.tableStride == 1 && last.valueStride == 1 && last.indexStride == 0,
            indexing.before * indexing.after > 1};
    if (walk.isStraddled)
      ownAxes.insert(ownAxes.end(), {rank, rank + 2});
  }
};

/// The shape, with its rows counted in the least pieces that they are cut in.
Shape unitsOf(const TensorType &type, int64_t leastRowBytes = 64) {
  Shape units = type.shape;
  units.back() = ceilDiv(units.back() * sizeOf(type.dtype), leastRowBytes);
  return units;
}

/// Cuts the axes in `order`, each as far as the tiles allow.
tile::Layout cutInOrder(const TensorType &type, const Axes &order, int64_t tiles,
                        int64_t leastRowBytes = 64) {
  const Shape units = unitsOf(type, leastRowBytes);
  Shape ordered;
  for (const int64_t axis : order)
    ordered.push_back(units[axis]);
  const Shape cut = spread(ordered, ordered, tiles, 1, 1);
  Shape extents(units.size());
  for (size_t i = 0; i < order.size(); ++i)
    extents[order[i]] = cut[i];
  // The exchange moves whole words.
  const int64_t row = type.shape.back();
  const int64_t parts = ceilDiv(units.back(), extents.back());
  extents.back() = std::min(row, roundUp(ceilDiv(row, parts), ceilDiv(4, sizeOf(type.dtype))));
  return tile::Layout::blocked(type.shape, extents);
}

Axes allAxes(const Shape &shape) {
  Axes axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

} // namespace

// Each tile selects from its part of the table. All but one of the partial results are zero, so the
// greatest of their bits is the element.
void describeGather(Space &space, const Surroundings &around) {
  const DType type = space.inputs[0].type;
  const int64_t length = space.axes[3].extent;
  space.axes[2].grain = vectorGrain(type, around.target);
  std::ranges::for_each(space.inputs, &Access::dropBroadcasts);
  space.heldType = type;
  space.partialType = unsignedOfSize(sizeOf(type));
  const bool byRows =
      space.inputs[1].dims[2].axis == Index::none && space.inputs[0].dims[2].axis != Index::none;
  const double lookupCycles = around.target.lookupCycles;
  const double each = byRows ? tile::streamCycles(type, around.target) : lookupCycles;
  space.work = [=](const Shape &block) {
    return vectorWork(block[0] * block[1], (block[2] * each) + (byRows ? lookupCycles : 0));
  };
  const GatherCodelet codelet{space.partialType, {.index = space.inputs[1].type, .byRows = byRows}};
  space.call = [=, inputs = space.inputs](const Shape &block, bool accumulate) {
    const Shape extents(block.begin(), block.begin() + 3);
    Arguments arguments =
        argumentsForLines(extents, inputs[0].strides(block), inputs[1].strides(block),
                          rowMajorStrides(extents), length);
    arguments.accumulate = int64_t{accumulate};
    return Call{codelet, {3}, flatten(arguments)};
  };
}

void describeScatter(Space &space, const ir::Scatter &op, const Surroundings &around) {
  const DType type = space.inputs[0].type;
  const int64_t updates = space.inputs[1].operand.view.extent(1);
  space.axes[2].grain = vectorGrain(type, around.target);
  std::ranges::for_each(std::span(space.inputs).subspan(1), &Access::dropBroadcasts);
  space.heldType = op.combine == ir::Combine::Replace ? type : accumulatorOf(type);
  space.work = [=, copy = tile::streamCycles(type, around.target),
                lookupCycles = around.target.lookupCycles](const Shape &block) {
    return vectorWork(block[0] * block[2], (block[1] * copy) + (updates * lookupCycles));
  };
  const ScatterCodelet codelet{type, *space.heldType, op.combine, {space.inputs[1].type}};
  space.call = [=, inputs = space.inputs, length = space.axes[1].extent](const Shape &block, bool) {
    Arguments arguments =
        argumentsForLines({block[0], updates, block[2]}, rowMajorStrides(block),
                          inputs[1].strides(block), inputs[2].strides(block), length);
    arguments.tableElements = elementCount(block);
    return Call{codelet, {1}, flatten(arguments)};
  };
}

Space describeInPlace(const Kernel &kernel, const Shape &frame, const Surroundings &around) {
  const Indexing indexing(frame, kernel.inputs[0].view.shape());
  const int64_t rank = std::ssize(frame);
  Shape extents = frame;
  extents.insert(extents.end(), {indexing.before, kernel.inputs[1].view.extent(1), indexing.after});
  Space space{parallelSpace(extents)};
  Axes &axes = space.resultAxes = allAxes(frame);
  axes.insert(axes.erase(axes.begin() + indexing.first, axes.begin() + indexing.end),
              {rank, rank + 1, rank + 2});
  for (const Operand &operand : std::span(kernel.inputs).subspan(1))
    space.inputs.push_back(accessOf(around.reshape(operand, space.resultShape()),
                                    around.typeOf(operand.tensor), axes));
  std::ranges::for_each(space.inputs, &Access::dropBroadcasts);

  const DType type = around.typeOf(kernel.inputs[0].tensor);
  const auto *scatter = std::get_if<ir::Scatter>(&kernel.anchor);
  space.combine = scatter != nullptr ? scatter->combine : ir::Combine::Max;
  const bool widens = scatter != nullptr && isHalf(type) &&
                      (space.combine == ir::Combine::Sum || space.combine == ir::Combine::Product);
  if (scatter == nullptr || widens)
    space.heldType = widens ? accumulatorOf(type) : unsignedOfSize(sizeOf(type));

  const Space plain = space;
  const double rowElement = scatter == nullptr || space.combine == ir::Combine::Replace
                                ? tile::streamCycles(type, around.target)
                                : combineCycles(space.combine, type, around.target);
  space.work = [=, lookupCycles = around.target.lookupCycles](const Shape &block) {
    const BlockWalk own(plain, indexing, block);
    const int64_t row = own.walk.byRows ? own.arguments.loops.back().extent : 1;
    const double choosing = lookupCycles * std::max<int64_t>(own.walk.tableAxes, 1);
    return vectorWork(elementCount(valueExtents(plain, block)) / row * (widens ? 3 : 1),
                      choosing + (row * rowElement));
  };
  space.call = [=, gathers = scatter == nullptr](const Shape &block, bool accumulate) {
    BlockWalk own(plain, indexing, block);
    own.arguments.accumulate = int64_t{accumulate};
    const DType held = plain.heldType.value_or(type);
    return Call{gathers ? CodeletSpec(GatherCodelet{held, own.walk})
                        : CodeletSpec(ScatterCodelet{type, held, plain.combine, own.walk, true}),
                own.ownAxes, flatten(own.arguments)};
  };
  return space;
}

tile::Layout gridOver(const Space &space, tile::Layout table) {
  for (size_t axis = table.axes.size(); axis < space.axes.size(); ++axis)
    table.axes.push_back(tile::Split::of(space.axes[axis].extent, space.axes[axis].extent));
  return table;
}

Space describeMerging(Space scatter, TensorId old, const Target &target) {
  Space space = std::move(scatter);
  const DType type = space.inputs[1].type;
  const int64_t line = indexAxisOf(space);
  for (int64_t axis = 0; axis < std::ssize(space.axes); ++axis)
    if (axis == line || std::ranges::count(space.resultAxes, axis) == 0)
      space.axes[axis].role = Role::Indivisible;
  space.inputs.push_back(
      accessOf({old, View::contiguous(space.resultShape())}, type, space.resultAxes));
  space.heldType = type;
  space.extras.clear();
  space.epilogue = {.body = {{{.type = type}}, {0}}, .resultTypes = {type}};
  space.work = {};
  space.call = {};

  const Space plain = space;
  space.work = [=, each = target.lookupCycles +
                          combineCycles(space.combine, type, target)](const Shape &block) {
    return vectorWork(elementCount(valueExtents(plain, block)) * block[line], each);
  };
  space.call = [=](const Shape &block, bool) {
    const Shape indices = plain.inputs[0].strides(block);
    const Shape values = plain.inputs[1].strides(block);
    const Shape dense = rowMajorStrides(valueExtents(plain, block));
    Arguments arguments{};
    Arguments::Loop last{};
    for (size_t dim = 0; dim < dense.size(); ++dim) {
      const int64_t axis = plain.resultAxes[dim];
      const Arguments::Loop loop{block[axis], dense[dim], indices[dim], values[dim]};
      if (axis == line)
        last = loop;
      else if (loop.extent > 1)
        arguments.loops.push_back(loop);
    }
    arguments.loops.push_back(last);
    const IndexWalk walk{plain.inputs[0].type, std::ssize(arguments.loops), 0, true};
    return Call{MergeCodelet{type, plain.combine, walk}, {}, flatten(arguments)};
  };
  return space;
}

tile::Layout homeLayout(const TensorType &type, const Target &target, int64_t leastBytes) {
  Axes order = allAxes(type.shape);
  std::ranges::stable_sort(order, {},
                           [units = unitsOf(type)](int64_t axis) { return units[axis]; });
  return cutInOrder(type, order, std::clamp<int64_t>(type.byteSize() / leastBytes, 1, target.tiles),
                    std::min<int64_t>(leastBytes, 64));
}

Shape commonFrame(const View &view, const Shape &frame) {
  const Shape strides = rowMajorStrides(frame);
  Shape common;
  for (const std::vector<Factor> &axis : view.axes)
    for (auto [extent, stride] : axis) {
      for (const int64_t boundary : strides)
        if (const int64_t inner = stride > 0 && boundary % stride == 0 ? boundary / stride : 0;
            inner > 1 && inner < extent && extent % inner == 0)
          common.push_back(std::exchange(extent, inner) / inner);
      common.push_back(extent);
    }
  return atLeastVector(common);
}

tile::Layout tableLayout(const TensorType &type, const Shape &lines, const Target &target) {
  if (type.shape.empty())
    return tile::Layout::whole({});
  const Indexing indexing(type.shape, lines);
  const Shape units = unitsOf(type);
  Axes order = allAxes(type.shape);
  std::ranges::stable_partition(order, [&](int64_t axis) { return !indexing.isTableAxis(axis); });
  int64_t lineTiles = 1;
  for (const int64_t axis : order)
    lineTiles *= indexing.isTableAxis(axis) ? 1 : units[axis];
  const int64_t memoryTiles = ceilDiv(type.byteSize() * 64, target.tileBytes);
  return cutInOrder(type, order, std::min(roundUp(memoryTiles, lineTiles), target.tiles));
}

} // namespace quadrel::compiler
