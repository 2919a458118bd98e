// The kernels that work on a tensor where it lies, with no plan of their own.
#include "compiler/kernel/Box.hpp"
#include "compiler/kernel/Steps.hpp"
#include "compiler/tile/plan/Indexed.hpp"
#include "compiler/tile/plan/LowerKernel.hpp"

namespace quadrel::compiler {
namespace {

/// What a tile of the grid needs of the operands.
int64_t operandBytes(const Space &space, const tile::Layout &grid) {
  int64_t bytes = 0;
  for (size_t i = 0; i < space.operandCount(); ++i)
    bytes += operandLayout(space.operand(i), grid).blockElements() * sizeOf(space.operand(i).type);
  return bytes;
}

/// Shrinks the grid's last three axes until a tile's operands fit, or they can shrink no more.
tile::Layout fitted(const Space &space, tile::Layout grid, int64_t budgetBytes) {
  const std::span own = std::span(grid.axes).last(3);
  while (operandBytes(space, grid) > budgetBytes) {
    tile::Split &longest = *std::ranges::max_element(own, {}, &tile::Split::extent);
    if (longest.extent == 1)
      break;
    longest.limit = longest.step = longest.extent = ceilDiv(longest.extent, 2);
  }
  return grid;
}

/// Moves the grid's last three axes on to their next part, row-major, if there is one. A vertex
/// takes every index that it has room for, so the last part has less.
bool advance(tile::Layout &grid, const tile::Layout &first) {
  for (size_t axis = grid.axes.size(); axis-- > grid.axes.size() - 3;) {
    tile::Split &split = grid.axes[axis];
    if (split.limit < split.size) {
      split.origin = split.limit;
      split.step = split.extent = std::min(split.step, split.size - split.origin);
      split.limit += split.extent;
      return true;
    }
    split = first.axes[axis];
  }
  return false;
}

/// A gather's partial results: one for each part of the table axes, and then the values' axes.
tile::Layout partialsLayout(const Space &space, const tile::Layout &grid) {
  tile::Layout layout;
  for (int64_t axis = 0; axis < std::ssize(grid.axes); ++axis)
    if (std::ranges::count(space.resultAxes, axis) == 0) {
      layout.axes.push_back(tile::Split::of(grid.axes[axis].parts, 1));
      layout.axes.back().blockStride = grid.axes[axis].blockStride;
    }
  for (const int64_t axis : space.resultAxes)
    layout.axes.push_back(grid.axes[axis]);
  return layout;
}

/// About what a scatter in place takes, from the shapes alone.
double roughCyclesInPlace(const Space &space, const tile::Layout &table, const Target &target) {
  const tile::Layout grid = gridOver(space, table);
  return static_cast<double>(tile::barrierCycles(grid.blocks(), target) +
                             tile::wireCycles(operandBytes(space, grid), 1, false, target) +
                             tile::cycles(space.work(grid.extents()), target));
}

Surroundings withoutCopies(Surroundings around) {
  around.reshape = reshapeForPricing;
  return around;
}

void notePlan(OpReport &report, const tile::Layout &grid) {
  report.plan = "in place";
  report.tiles = std::max(report.tiles, grid.blocks());
}

} // namespace

void KernelLowering::addTableStep(const Space &space, const tile::Layout &grid,
                                  tile::BufferId table, std::optional<tile::BufferId> held,
                                  bool accumulate) {
  Builder::Superstep step{.grid = grid};
  std::vector<tile::BufferId> buffers{table};
  for (const Access &input : space.inputs)
    buffers.push_back(fetch(input, false, step));
  if (held)
    buffers.push_back(*held);
  const Shape block = grid.extents();
  addVertex(space.call(block, accumulate), std::move(buffers), space.work(block), step);
  builder_.superstep(op_, step);
  notePlan(*report_, grid);
}

void KernelLowering::scatterInto(tile::BufferId table, const Space &space, int64_t op,
                                 OpReport &report) {
  op_ = op;
  report_ = &report;
  const tile::Layout &layout = placements_.layoutOf(table);
  std::optional<tile::BufferId> wide;
  if (space.heldType)
    wide = placements_.scratch(report.name + " (accumulators)", *space.heldType, layout);
  const int64_t wideBytes = wide ? layout.blockElements() * sizeOf(*space.heldType) : 0;
  const tile::Layout first = fitted(space, gridOver(space, layout), budgetBytes(wideBytes));
  tile::Layout grid = first;
  do
    addTableStep(space, grid, table, wide, false);
  while (advance(grid, first));
}

void KernelLowering::gatherFrom(tile::BufferId table, Space space, TensorId result, int64_t op,
                                OpReport &report) {
  op_ = op;
  report_ = &report;
  tile::Layout grid = gridOver(space, placements_.layoutOf(table));
  for (size_t axis = grid.axes.size() - 3; axis < grid.axes.size(); ++axis) {
    tile::Split &split = grid.axes[axis];
    split.size = space.axes[axis].wholeExtent();
    split.origin = space.axes[axis].origin;
    split.limit = split.origin + split.extent;
  }
  tile::Layout layout = partialsLayout(space, grid);
  const auto values = layout.axes.end() - std::ssize(space.resultAxes);
  if (Box::of(layout).volume() == elementCount(space.resultShape())) {
    layout.axes.erase(layout.axes.begin(), values);
    addTableStep(space, grid, table, placements_.define(result, layout), false);
    return;
  }

  // Several tiles share a line of the table, or the buffer has more lines than the window.
  int64_t count = 1;
  for (auto split = layout.axes.begin(); split != values; ++split)
    count *= split->size;
  const DType type = around_.typeOf(result);
  space.partialType = space.heldType.value();
  const TensorId found =
      placements_.addTensor({space.partialType, layout.shape()}, report.name + " (partials)");
  addTableStep(space, grid, table, placements_.define(found, layout), false);
  space.heldType = type;
  space.epilogue = {.body = {{{.type = type}}, {0}}, .resultTypes = {type}};
  lowerSpace(describeCombining(space, found, count, target_), {result});
}

bool KernelLowering::scatterInPlace(const Kernel &kernel) {
  const TensorId result = kernel.results.front();
  const Operand *data =
      std::holds_alternative<ir::Scatter>(kernel.anchor) ? &kernel.inputs.front() : nullptr;
  if (data == nullptr || placements_.info(result).reuses != data->tensor)
    return false;
  const std::vector<tile::BufferId> buffers = placements_.findWhole(*data);
  if (buffers.empty())
    return false;
  const Shape frame = placements_.layoutOf(buffers.front()).shape();

  // A temporary cost its whole size to make, and may lie so badly that a copy is quicker.
  if (!placements_.findTable(*data)) {
    const Space trial = describeInPlace(kernel, frame, withoutCopies(around_));
    double cycles = 0;
    for (const tile::BufferId buffer : buffers)
      cycles += roughCyclesInPlace(trial, placements_.layoutOf(buffer), target_);
    if (trial.heldType || cycles > planner_.roughCycles(describe(kernel, withoutCopies(around_))))
      return false;
  }

  const Space space = describeInPlace(kernel, frame, around_);
  for (const tile::BufferId buffer : buffers)
    scatterInto(buffer, space, op_, *report_);
  placements_.takeOver(result, data->tensor, buffers);
  placements_.finishRead(data->tensor);
  for (const Access &input : space.inputs)
    placements_.finishRead(input.operand.tensor);
  return true;
}

bool KernelLowering::gatherInPlace(const Kernel &kernel, const Space &whole) {
  if (!std::holds_alternative<ir::Gather>(kernel.anchor))
    return false;
  const std::vector<tile::BufferId> pieces = placements_.findPieces(kernel.inputs[0]);
  if (pieces.empty() || !placements_.isTable(pieces.front()))
    return false;
  const tile::Layout &layout = placements_.layoutOf(pieces.front());
  const Space trial = describeInPlace(kernel, layout.shape(), withoutCopies(around_));
  const tile::Layout first = partialsLayout(trial, gridOver(trial, layout));
  // With so many indices, moving the table costs less than moving the partial results.
  if (first.blockElements() > layout.blockElements() ||
      operandBytes(trial, gridOver(trial, layout)) > budgetBytes(0) / 2)
    return false;

  const Space space = describeInPlace(kernel, layout.shape(), around_);
  const int64_t count = elementCount(first.shape()) / elementCount(kernel.shape);
  const bool isFinal = count == 1 && !whole.needsEpilogue();
  const TensorId found = isFinal ? kernel.results.front()
                                 : placements_.addTensor({whole.partialType, first.shape()},
                                                         report_->name + " (partials)");
  // Pieces that hold the same lines add to the same partial results.
  std::map<tile::Layout, tile::BufferId> partials;
  for (const tile::BufferId piece : pieces) {
    const tile::Layout grid = gridOver(space, placements_.layoutOf(piece));
    const auto [entry, isNew] = partials.try_emplace(partialsLayout(space, grid));
    if (isNew)
      entry->second = placements_.define(found, entry->first);
    addTableStep(space, grid, piece, entry->second, !isNew);
  }
  placements_.finishRead(kernel.inputs[0].tensor);
  placements_.finishRead(space.inputs[0].operand.tensor);
  if (!isFinal)
    lowerSpace(describeCombining(whole, found, count, target_), kernel.results);
  return true;
}

std::optional<tile::BufferId> KernelLowering::homeFor(TensorId result) const {
  const std::optional<tile::BufferId> buffer = placements_.findReusedTable(result);
  return buffer && placements_.isHome(*buffer) ? buffer : std::nullopt;
}

bool KernelLowering::mapInPlace(const Kernel &kernel) {
  const auto first = std::ranges::find_if(
      kernel.results, [&](TensorId result) { return homeFor(result).has_value(); });
  if (!std::holds_alternative<Elementwise>(kernel.anchor) || first == kernel.results.end())
    return false;
  const tile::Layout &layout = placements_.layoutOf(homeFor(*first).value());
  Kernel framed = kernel;
  framed.shape = layout.shape();
  if (!std::ranges::all_of(kernel.extras, [&](const Operand &extra) {
        return extra.view.reshaped(framed.shape).has_value();
      }))
    return false;
  const Space space = describe(framed, around_);
  if (operandBytes(space, layout) > budgetBytes(0))
    return false;

  Piece piece;
  for (const TensorId result : kernel.results) {
    const std::optional<tile::BufferId> home = homeFor(result);
    const bool isDirect = home && placements_.layoutOf(*home) == layout;
    piece.results.push_back(isDirect ? *home : placements_.define(result, layout));
    if (isDirect)
      placements_.takeOver(result, placements_.info(result).reuses.value(), {*home});
  }
  lowerPiece(space, layout, layout, piece);
  for (const Access &extra : space.extras)
    placements_.finishRead(extra.operand.tensor);
  report_->flops = space.flops;
  notePlan(*report_, layout);
  return true;
}

void KernelLowering::broadcast(const Operand &operand, tile::BufferId to, int64_t op) {
  op_ = op;
  const tile::Layout &layout = placements_.layoutOf(to);
  const Kernel copy = copyKernel(operand, around_.typeOf(operand.tensor), operand.tensor);
  lowerPiece(describe(copy, around_), layout, layout, {.results = {to}});
  placements_.finishRead(operand.tensor);
}

void KernelLowering::moveHome(const std::vector<TensorId> &results) {
  Builder::Superstep step;
  for (const TensorId result : results) {
    const std::optional<tile::BufferId> home = homeFor(result);
    if (!home || placements_.buffersOf(result).front() == *home)
      continue;
    const tile::Layout &layout = placements_.layoutOf(*home);
    exchange(placements_.find({result, View::contiguous(layout.shape())}), layout, *home,
             around_.typeOf(result), {}, step);
    placements_.takeOver(result, placements_.info(result).reuses.value(), {*home});
  }
  if (!step.exchanges.empty())
    builder_.superstep(op_, step);
}

} // namespace quadrel::compiler
