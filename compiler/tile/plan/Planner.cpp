#include "compiler/tile/plan/Planner.hpp"

#include "compiler/tile/plan/Spread.hpp"

#include <bit>

namespace quadrel::compiler {
namespace {

/// How many of the search's plans are priced against where the operands lie. The search cannot see
/// messages, and its best few are much alike, so it takes many to find one that has few.
constexpr int64_t fewPlans = 6;
constexpr int64_t manyPlans = 40;

/// All that the search's result depends on.
Axes signatureOf(const Space &space) {
  const Epilogue &epilogue = space.epilogue;
  const tile::Work work = space.work ? space.work(space.extents()) : tile::Work();
  Axes signature{work.vectorCycles,
                 work.passes,
                 work.rows * work.rowCycles,
                 std::bit_cast<int64_t>(epilogue.elementCycles),
                 space.heldType ? sizeOf(*space.heldType) : 0,
                 std::ssize(space.inputs),
                 std::ssize(space.axes)};
  for (const Axis &axis : space.axes)
    signature.insert(signature.end(), {axis.extent, static_cast<int64_t>(axis.role), axis.grain});
  for (size_t i = 0; i < space.operandCount(); ++i) {
    const Access &access = space.operand(i);
    signature.insert(signature.end(), {sizeOf(access.type), std::ssize(access.dims)});
    for (size_t dim = 0; dim < access.dims.size(); ++dim) {
      const Index &index = access.dims[dim];
      signature.insert(signature.end(),
                       {index.axis, index.scale, index.reach, access.operand.view.extent(dim)});
    }
  }
  for (const DType type : epilogue.resultTypes)
    signature.push_back(sizeOf(type));
  return signature;
}

/// The plan that cuts the space's parallel axes as an operand is cut already. If that accounts for
/// all the operand's blocks, they are numbered alike, and nothing moves.
Plan follow(const Space &space, const Access &access, const OperandLayouts &operand) {
  const tile::Layout &source = operand.layouts.front();
  const Shape strides = rowMajorStrides(source.shape());
  Shape block = space.extents();
  Axes blockStrides(block.size(), 1);
  for (size_t held = 0; held < strides.size(); ++held) {
    const tile::Split &split = source.axes[held];
    for (size_t dim = 0; dim < access.dims.size(); ++dim) {
      const int64_t axis = access.dims[dim].axis;
      if (axis != Index::none && space.axes[axis].role == Role::Parallel &&
          operand.view.stride(dim) == strides[held] &&
          split.limit - split.origin == space.axes[axis].extent) {
        block[axis] = split.step;
        blockStrides[axis] = split.blockStride;
        break;
      }
    }
  }
  Plan plan = Plan::blocked(space.extents(), block);
  if (plan.blocks() == source.blocks())
    for (size_t axis = 0; axis < block.size(); ++axis)
      plan.axes[axis].blockStride = blockStrides[axis];
  return plan;
}

/// Cuts the blocks of `coarse` further, along the parallel axes.
Plan refine(const Space &space, const Plan &coarse, const Target &target) {
  Axes parallel;
  Shape shape;
  Shape extents;
  for (int64_t axis = 0; axis < std::ssize(space.axes); ++axis)
    if (space.axes[axis].role == Role::Parallel) {
      parallel.push_back(axis);
      shape.push_back(space.axes[axis].extent);
      extents.push_back(coarse.axes[axis].extent);
    }
  if (parallel.empty())
    return coarse;
  // Rows of the result should be whole words at least, or their readers must shuffle them.
  const int64_t grain =
      parallel.back() + 1 == std::ssize(space.axes)
          ? space.axes.back().grain
          : ceilDiv(target.exchangeWordBytes, sizeOf(space.epilogue.resultTypes.front()));
  constexpr int64_t leastElements = 16;
  extents = spread(shape, extents, target.tiles, leastElements, grain);
  Shape block = space.extents();
  for (size_t i = 0; i < parallel.size(); ++i)
    block[parallel[i]] = extents[i];
  return Plan::blocked(space.extents(), block);
}

int64_t serialStepsOf(const Plan &plan) {
  int64_t steps = 1;
  for (const tile::Split &split : plan.axes)
    steps *= ceilDiv(split.size, split.limit);
  return steps;
}

Cut cutOf(const Plan &plan) {
  Cut cut{plan.extents(), {}, plan.blocks()};
  for (const tile::Split &split : plan.axes)
    cut.parts.push_back(split.parts);
  return cut;
}

} // namespace

bool canPin(const Space &space, const Access &access, const Plan &plan, int64_t pinnedBytes) {
  if (pinnedBytes == 0 || isSerial(plan) || access.fill)
    return false;
  const tile::Layout layout = operandLayout(access, space.locate(plan));
  for (size_t dim = 0; dim < layout.axes.size(); ++dim) {
    const tile::Split &split = layout.axes[dim];
    const Index &index = access.dims[dim];
    const bool isAll = split.origin == 0 && split.limit == split.size;
    if (split.extent != split.step ||
        !(isAll || (index.origin == 0 && index.scale == 1 &&
                    split.size == space.axes[index.axis].wholeExtent())))
      return false;
  }
  return layout.replicas.empty() && layout.blockElements() * sizeOf(access.type) <= pinnedBytes;
}

const std::vector<Candidate> &Planner::search(const Space &space, const Constraints &constraints,
                                              int64_t count) {
  const auto [entry, isNew] = searches_.try_emplace({signatureOf(space), constraints, count});
  if (isNew)
    entry->second = searchPlans(space, constraints, target_, count);
  return entry->second;
}

double Planner::roughCycles(const Space &space) {
  const Constraints free{std::numeric_limits<int64_t>::max(), Axes(space.operandCount())};
  return search(space, free, fewPlans).front().estimate.cycles();
}

void Planner::begin(std::shared_ptr<const Reads> earlier) {
  earlier_ = std::move(earlier);
  notes_ = {};
}

void Planner::addTransfer(const tile::Layout &to, const View &view, const tile::Layout &from,
                          int64_t elementBytes, Traffic &traffic) {
  const TransferSketch transfer = transfers_.sketch(to, view, from, elementBytes);
  if (transfer.isIdentity)
    return;
  const auto wireCycles = [&](const tile::Share &share) {
    return tile::wireCycles(share.elements * elementBytes, share.messages, to.isPaired(), target_);
  };
  traffic.sending += wireCycles(transfer.busiestSender);
  traffic.receiving +=
      wireCycles(transfer.busiestReceiver) +
      tile::shuffleCycles({.elementBytes = elementBytes, .shuffle = transfer.shuffle},
                          transfer.busiestReceiver.elements, target_);
}

// A plan that leaves partial results does not decide the layout, and a serial one leaves several.
// Those are charged nothing.
std::vector<double> Planner::laterCycles(const std::vector<Candidate> &candidates,
                                         const Space &space, std::span<const TensorId> results) {
  std::vector<double> cycles(candidates.size());
  std::vector<size_t> priced;
  for (size_t i = 0; earlier_ && i < candidates.size(); ++i) {
    const Plan &plan = candidates[i].plan;
    if (isSerial(plan) || space.partialsOn(plan) > 1)
      continue;
    priced.push_back(i);
    const tile::Layout layout = space.resultLayout(space.locate(plan));
    for (const TensorId result : results) {
      const auto reads = earlier_->find({result, Box::of(layout)});
      if (reads == earlier_->end())
        continue;
      for (const Read &read : reads->second) {
        Traffic traffic;
        addTransfer(read.layout, read.view, layout, read.elementBytes, traffic);
        if (traffic.receiving > 0)
          cycles[i] += std::max(traffic.sending, traffic.receiving) +
                       tile::barrierCycles(read.layout.blocks(), target_);
      }
    }
  }
  double least = std::numeric_limits<double>::infinity();
  for (const size_t i : priced)
    least = std::min(least, cycles[i]);
  for (const size_t i : priced)
    cycles[i] -= least;
  return cycles;
}

void Planner::noteReads(const Plan &plan, const Space &space,
                        const std::vector<OperandLayouts> &operands) {
  const size_t count = space.partialsOn(plan) > 1 ? space.inputs.size() : operands.size();
  for (size_t i = 0; i < count && !isSerial(plan); ++i)
    if (const Access &access = space.operand(i); operands[i].layouts.size() == 1)
      notes_.reads[{access.operand.tensor, Box::of(operands[i].layouts.front())}].insert(
          {operands[i].view, operandLayout(access, space.locate(plan)), sizeOf(access.type)});
}

double Planner::exchangeCycles(const Plan &plan, const Space &space, const Constraints &constraints,
                               const std::vector<OperandLayouts> &operands) {
  const int64_t partials = space.partialsOn(plan);
  const tile::Layout grid = space.locate(plan);
  Traffic traffic;
  auto &[sending, receiving] = traffic;
  const std::optional<tile::Mesh> mesh = tile::Mesh::of(target_);
  tile::Mesh::Loads loads;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Access &access = space.operand(i);
    const tile::Layout layout = operandLayout(access, grid);
    const int64_t size = sizeOf(access.type);
    const int64_t bytes = layout.blockElements() * size;
    const double before = receiving;
    if (i >= space.inputs.size() && partials > 1) {
      receiving += tile::wireCycles(bytes / partials, 1, false, target_);
    } else if (operands[i].layouts.size() != 1) {
      if (!canPin(space, access, plan, constraints.pinnedBytes[i]))
        receiving += tile::wireCycles(bytes, 1, layout.isPaired(), target_);
    } else {
      addTransfer(layout, operands[i].view, operands[i].layouts[0], size, traffic);
    }
    if (mesh && receiving > before)
      mesh->addDelivery(loads, static_cast<double>(bytes), layout.axes, plan.blocks());
  }
  // The estimate counted a sync and a latency, which a superstep with no exchange is spared.
  return receiving == 0 ? -tile::barrierCycles(plan.blocks(), target_)
                        : std::max({sending, receiving, mesh ? mesh->cycles(loads) : 0});
}

Plan Planner::choose(const Space &space, const Constraints &constraints,
                     const std::vector<OperandLayouts> &operands,
                     std::span<const TensorId> results) {
  std::vector<Candidate> candidates =
      search(space, constraints, savesCode_ || earlier_ ? manyPlans : fewPlans);
  notes_.forgoneCycles += candidates.front().forgoneCycles;
  Estimator estimator(space, constraints, target_);
  constexpr size_t mostFollowed = 4;
  for (size_t i = 0; i < std::min(operands.size(), mostFollowed); ++i) {
    if (operands[i].layouts.size() != 1)
      continue;
    const Plan coarse = follow(space, space.operand(i), operands[i]);
    for (Plan &plan : std::array{coarse, refine(space, coarse, target_)}) {
      const Estimate estimate = estimator(cutOf(plan));
      if (estimate.bytes <= constraints.budgetBytes)
        candidates.push_back({std::move(plan), estimate});
    }
  }

  const size_t fresh = candidates.size();
  std::vector<Candidate> *known = savesCode_ ? &chosen_[signatureOf(space)] : nullptr;
  if (known != nullptr)
    std::ranges::copy_if(*known, std::back_inserter(candidates), [&](const Candidate &each) {
      return each.estimate.bytes <= constraints.budgetBytes;
    });

  const std::vector<double> later = laterCycles(candidates, space, results);
  const Candidate *best = &candidates.front();
  double least = std::numeric_limits<double>::infinity();
  for (const Candidate &candidate : candidates) {
    constexpr double repeatedShare = 0.85;
    const double share = &candidate < candidates.data() + fresh ? 1 : repeatedShare;
    if (share * (candidate.estimate.ownCycles - tile::barrierCycles(target_.tiles, target_)) >=
        least)
      continue;
    const auto operandCycles = [&] {
      if (isSerial(candidate.plan) && !savesCode_)
        return candidate.estimate.operandCycles;
      return exchangeCycles(candidate.plan, space, constraints, operands) *
             static_cast<double>(serialStepsOf(candidate.plan));
    };
    const double cycles = share * (candidate.estimate.ownCycles + operandCycles() +
                                   later[&candidate - candidates.data()]);
    if (cycles < least) {
      least = cycles;
      best = &candidate;
    }
  }
  if (known != nullptr && best < candidates.data() + fresh)
    known->push_back(*best);
  noteReads(best->plan, space, operands);
  return best->plan;
}

} // namespace quadrel::compiler
