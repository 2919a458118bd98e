#include "compiler/tile/plan/LowerKernel.hpp"

#include "compiler/kernel/Box.hpp"

namespace quadrel::compiler {
namespace {

/// Moves a split on to its next serial step, if it has one.
bool advance(tile::Split &split) {
  if (split.limit == split.size)
    return false;
  const int64_t span = split.limit - split.origin;
  split.origin = split.limit;
  split.limit = std::min(split.size, split.limit + span);
  return true;
}

/// Whether some window of the layout reaches outside its tensor.
bool reachesOutside(const tile::Layout &layout) {
  return std::ranges::any_of(layout.axes, [](const tile::Split &split) {
    return split.origin < 0 || split.begin(split.parts - 1) + split.extent > split.size;
  });
}

} // namespace

KernelLowering::KernelLowering(DType partials, double memoryShare, Planner &planner,
                               Placements &placements, Builder &builder)
    : target_(planner.target()),
      around_{
          target_, partials,
          [this](TensorId tensor) { return placements_.info(tensor).type.dtype; },
          [this](const Operand &operand, const Shape &shape) { return reshape(operand, shape); },
          &placements.tied()},
      memoryShare_(memoryShare), planner_(planner), placements_(placements), builder_(builder) {}

void KernelLowering::lower(const Kernel &kernel, int64_t op, OpReport &report) {
  op_ = op;
  report_ = &report;
  if (scatterInPlace(kernel))
    return;
  if (!mapInPlace(kernel)) {
    const Space space = describe(kernel, around_);
    report.flops = space.flops;
    if (!gatherInPlace(kernel, space))
      lowerSpace(space, kernel.results);
  }
  moveHome(kernel.results);
}

void KernelLowering::lower(const Space &space, const std::vector<TensorId> &results, int64_t op,
                           OpReport &report) {
  op_ = op;
  report_ = &report;
  lowerSpace(space, results);
}

void KernelLowering::copy(const Operand &operand, tile::BufferId to, Builder::Superstep &step) {
  const tile::Layout &layout = placements_.layoutOf(to);
  exchange(placements_.place(operand, layout, false), layout, to, around_.typeOf(operand.tensor),
           {}, step);
  placements_.finishRead(operand.tensor);
}

Operand KernelLowering::reshape(const Operand &operand, const Shape &shape) {
  if (auto view = operand.view.reshaped(shape))
    return {operand.tensor, std::move(*view)};
  const TensorId dense =
      placements_.addTensor({around_.typeOf(operand.tensor), operand.view.shape()},
                            placements_.info(operand.tensor).name);
  Builder::Superstep step;
  copy(operand, placements_.defineEvenly(dense), step);
  builder_.superstep(op_, step);
  return {dense, View::contiguous(shape)};
}

int64_t KernelLowering::budgetBytes(int64_t resultBytes) const {
  const int64_t free = target_.tileBytes - target_.stackBytes - placements_.weightBytes() -
                       placements_.liveBytes() - resultBytes;
  // Budgets come in steps, so that repeated layers share a search. When nothing is free the program
  // cannot fit, and an ordinary plan explains that better than a desperate one.
  const int64_t step = ceilDiv(target_.tileBytes, 64);
  const auto share =
      static_cast<int64_t>(memoryShare_ * static_cast<double>(free > 0 ? free : target_.tileBytes));
  return std::max(share / step * step, step);
}

Constraints KernelLowering::constrain(const Space &space) const {
  int64_t resultBytes = 0;
  for (const DType type : space.epilogue.resultTypes)
    resultBytes += elementCount(space.resultShape()) * sizeOf(type) / target_.tiles;
  Constraints constraints{budgetBytes(resultBytes)};
  for (size_t i = 0; i < space.operandCount(); ++i)
    constraints.pinnedBytes.push_back(placements_.pinnedBytes(space.operand(i).operand));
  return constraints;
}

void KernelLowering::lowerSpace(const Space &space, const std::vector<TensorId> &results) {
  std::vector<OperandLayouts> operands;
  for (size_t i = 0; i < space.operandCount(); ++i) {
    Placements::Source source = placements_.find(space.operand(i).operand);
    OperandLayouts &operand = operands.emplace_back(std::move(source.view));
    for (const tile::BufferId buffer : source.buffers)
      operand.layouts.push_back(placements_.layoutOf(buffer));
  }
  const Plan plan = planner_.choose(space, constrain(space), operands, results);
  report_->plan += (report_->plan.empty() ? "" : "; then ") + toString(plan, space);
  report_->tiles = std::max(report_->tiles, plan.blocks());

  if (const int64_t count = space.partialsOn(plan); count > 1) {
    const tile::Layout layout = space.resultLayout(space.locate(plan));
    const TensorId partials =
        placements_.addTensor({space.partialType, layout.shape()}, report_->name + " (partials)");
    lowerPiece(space, plan, plan, {placements_.define(partials, layout)});
    for (const Access &input : space.inputs)
      placements_.finishRead(input.operand.tensor);
    lowerSpace(describeCombining(space, partials, count, target_), results);
    return;
  }

  tile::Layout grid = plan;
  do {
    lowerPiece(space, plan, grid,
               allocatePiece(space, space.resultLayout(space.locate(grid)), results));
  } while (std::ranges::any_of(space.resultAxes,
                               [&](int64_t axis) { return advance(grid.axes[axis]); }));
  for (size_t i = 0; i < space.operandCount(); ++i)
    placements_.finishRead(space.operand(i).operand.tensor);
}

KernelLowering::Piece KernelLowering::allocatePiece(const Space &space, const tile::Layout &layout,
                                                    const std::vector<TensorId> &results) {
  Piece piece;
  for (const TensorId result : results)
    piece.results.push_back(placements_.define(result, layout));
  if (space.heldType)
    piece.held = space.finishesInPlace() ? piece.results.front()
                                         : placements_.scratch(report_->name + " (accumulators)",
                                                               *space.heldType, layout);
  if (!space.needsEpilogue())
    piece.results.clear();
  return piece;
}

void KernelLowering::lowerPiece(const Space &space, const Plan &plan, tile::Layout grid,
                                const Piece &piece) {
  const Shape block = grid.extents();
  const auto reduced = space.reducedAxis();
  std::vector<tile::BufferId> outputs;
  if (piece.held)
    outputs.push_back(*piece.held);
  if (space.scratchBytes) {
    const int64_t bytes = space.scratchBytes(block);
    outputs.push_back(
        placements_.scratch(report_->name + " (scratch)", DType::U8,
                            tile::Layout::blocked({grid.blocks(), bytes}, {1, bytes})));
  }
  for (bool first = true, last = false; !last; first = false) {
    Builder::Superstep step{.grid = space.locate(grid)};
    last = !reduced || !advance(grid.axes[*reduced]);
    if (space.assembles()) {
      assemble(space, *piece.held, step);
    } else if (space.call) {
      std::vector<tile::BufferId> buffers;
      buffers.reserve(space.inputs.size() + outputs.size());
      for (const Access &input : space.inputs)
        buffers.push_back(fetch(space, input, plan, step));
      buffers.insert(buffers.end(), outputs.begin(), outputs.end());
      addVertex(space.call(block, !first), std::move(buffers), space.work(block), step);
    }
    if (last && !piece.results.empty()) {
      std::vector<tile::BufferId> buffers;
      if (piece.held)
        buffers.push_back(*piece.held);
      for (const Access &extra : space.extras)
        buffers.push_back(fetch(space, extra, plan, step));
      buffers.insert(buffers.end(), piece.results.begin(), piece.results.end());
      const int64_t elements = placements_.layoutOf(piece.results.front()).blockElements();
      addVertex(epilogueCall(space, block), std::move(buffers),
                vectorWork(elements, space.epilogue.elementCycles), step);
    }
    builder_.superstep(op_, step);
  }
}

tile::BufferId KernelLowering::fetch(const Space &space, const Access &access, const Plan &plan,
                                     Builder::Superstep &step) {
  return fetch(access, canPin(space, access, plan, placements_.pinnedBytes(access.operand)), step);
}

tile::BufferId KernelLowering::fetch(const Access &access, bool pin, Builder::Superstep &step) {
  const tile::Layout layout = operandLayout(access, step.grid);
  const Placements::Source source = placements_.place(access.operand, layout, pin);
  const bool fills = access.fill && reachesOutside(layout);
  if (source.buffers.size() == 1 && !fills && placements_.isAligned(source.buffers[0]) &&
      planner_.transfers()
          .get(layout, source.view, placements_.layoutOf(source.buffers[0]), sizeOf(access.type))
          ->isIdentity)
    return source.buffers[0];
  const tile::BufferId copy = placements_.scratch(
      placements_.info(access.operand.tensor).name + " (copy)", access.type, layout);
  if (fills)
    step.fills.push_back({copy, access.fill->bits});
  exchange(source, layout, copy, access.type, {}, step);
  return copy;
}

void KernelLowering::assemble(const Space &space, tile::BufferId to, Builder::Superstep &step) {
  if (space.background)
    step.fills.push_back({to, space.background->bits});
  for (const Access &input : space.inputs) {
    Axes origin;
    for (const Index &index : input.dims)
      origin.push_back(-index.origin);
    const tile::Layout layout = operandLayout(input, step.grid);
    exchange(placements_.place(input.operand, layout, false), layout, to, input.type, origin, step);
  }
}

void KernelLowering::exchange(const Placements::Source &source, const tile::Layout &layout,
                              tile::BufferId to, DType type, const Axes &origin,
                              Builder::Superstep &step) {
  const Box window = Box::of(layout);
  if (source.buffers.empty() || window.volume() == 0)
    return;
  const Box read =
      boundingBox(source.view, window, placements_.layoutOf(source.buffers[0]).shape());
  for (const tile::BufferId from : source.buffers)
    if (read.overlaps(Box::of(placements_.layoutOf(from))) &&
        !planner_.transfers()
             .get(layout, source.view, placements_.layoutOf(from), sizeOf(type))
             ->isEmpty())
      step.exchanges.push_back({from, to, source.view, origin});
}

void KernelLowering::addVertex(Call call, std::vector<tile::BufferId> buffers, tile::Work work,
                               Builder::Superstep &step) {
  const auto [entry, isNew] =
      codeletIds_.try_emplace(call.codelet, static_cast<std::int32_t>(codelets_.size()));
  if (isNew) {
    builder_.declareCodelet(nameOf(call.codelet));
    codelets_.push_back(std::move(call.codelet));
  }
  step.vertices.push_back({entry->second, std::move(buffers), std::move(call.ownAxes),
                           std::move(call.constants), work});
}

} // namespace quadrel::compiler
