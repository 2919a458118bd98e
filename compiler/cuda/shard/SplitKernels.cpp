#include "compiler/cuda/shard/Sharded.hpp"
#include "compiler/cuda/shard/Ways.hpp"
#include "lib/ir/Ops.hpp"

#include <algorithm>
#include <utility>

namespace quadrel::compiler::gpu {
namespace {

/// Where a tensor's values are.
struct Home {
  bool isWhole = true;
  /// An input has a split and no parts: it is whole, and its readers follow the split.
  std::optional<Split> split;
  std::vector<TensorId> parts;
};

/// An operand, and the axis of it that a way splits.
struct Use {
  const Operand *operand;
  std::optional<int64_t> axis;
  /// How many times shorter that axis is than the kernel's.
  int64_t ratio = 1;
};

struct Plan {
  Way way;
  Split split;
  int64_t gatheredBytes = 0;
};

int64_t extentOf(const Kernel &kernel, const Way &way) {
  return way.axis ? kernel.shape[*way.axis] : kernel.inputs[0].view.extent(*way.inputAxes[0]);
}

/// The inputs, then the extras.
std::vector<Use> usesOf(const Kernel &kernel, const Way &way) {
  std::vector<Use> uses;
  for (const Operand &input : kernel.inputs) {
    const std::optional<int64_t> axis = way.inputAxes[uses.size()];
    uses.push_back({&input, axis, axis ? extentOf(kernel, way) / input.view.extent(*axis) : 1});
  }
  for (const Operand &extra : kernel.extras)
    uses.push_back({&extra, way.axis});
  return uses;
}

/// What each shard reads of the whole tensor. Empty if that cannot be said.
std::vector<View> viewsOf(const Use &use, const Split &split) {
  const std::optional<Split> own = split.over(use.ratio);
  std::vector<View> views;
  for (int64_t shard = 0; own && shard < split.shards(); ++shard) {
    const auto view = use.axis ? cut(use.operand->view, *use.axis, *own, shard) : use.operand->view;
    if (!view)
      return {};
    views.push_back(*view);
  }
  return views;
}

/// Each shard's view in its own part. Empty if any of them reads beyond that.
std::vector<View> withinParts(std::vector<View> views, const Split &split) {
  for (int64_t shard = 0; shard < std::ssize(views); ++shard) {
    const std::optional<View> view = withinPart(views[shard], split, shard);
    if (!view)
      return {};
    views[shard] = *view;
  }
  return views;
}

class Splitter {
public:
  Splitter(KernelProgram program, Shard kind, int64_t shards)
      : kind_(kind), shards_(shards), steps_(std::exchange(program.main.steps, {})),
        homes_(program.tensors.size()), readers_(program.tensors.size()),
        bound_(boundTensorsOf(program)), sharded_{std::move(program)} {
    for (const Step &step : steps_)
      forEachOperand(step, [&](const Operand &read) { readers_[read.tensor].push_back(&read); });
    const int64_t batch = batchOf(sharded_.frame);
    for (const Port &port : sharded_.frame.inputs)
      if (kind == Shard::Data && shards > 1 && mayHaveBatch(port) && port.type.shape[0] == batch)
        homes_[port.operand->tensor].split =
            Split::even(batch, shards).times(port.type.size() / batch);
  }

  ShardedProgram run() && {
    for (; origin_ < steps_.size(); ++origin_) {
      const auto *kernel = std::get_if<Kernel>(&steps_[origin_]);
      const bool maySplit =
          kernel != nullptr && !updatesInPart(sharded_.frame, steps_[origin_], bound_);
      if (const std::optional<Plan> plan = maySplit ? choose(*kernel) : std::nullopt) {
        plan->way.axis ? addParts(*kernel, *plan) : addPartialSums(*kernel, *plan);
      } else {
        forEachOperand(steps_[origin_], [&](const Operand &read) { gather(read.tensor); });
        sharded_.steps.push_back({steps_[origin_], std::nullopt, origin_});
      }
    }
    origin_ -= steps_.empty() ? 0 : 1;
    for (const Port &port : sharded_.frame.outputs)
      if (port.operand)
        gather(port.operand->tensor);
    return std::move(sharded_);
  }

private:
  const TensorInfo &info(TensorId tensor) const { return sharded_.frame.tensors[tensor]; }

  int64_t bytesToGather(TensorId tensor) const {
    return homes_[tensor].isWhole ? 0 : info(tensor).type.byteSize();
  }

  /// Keeps the plan in `best` if it can be done, and gathers less.
  void consider(const Kernel &kernel, Plan plan, std::optional<Plan> &best) const {
    for (const Use &use : usesOf(kernel, plan.way)) {
      const std::vector<View> views = viewsOf(use, plan.split);
      if (views.empty())
        return;
      const Home &home = homes_[use.operand->tensor];
      const bool isRead = plan.way.axis || use.axis;
      if (!home.isWhole && (!isRead || withinParts(views, *home.split).empty()))
        plan.gatheredBytes += bytesToGather(use.operand->tensor);
    }
    if (!best || plan.gatheredBytes < best->gatheredBytes)
      best = std::move(plan);
  }

  /// The best of the splits that an operand already has.
  std::optional<Plan> follow(const Kernel &kernel) const {
    std::optional<Plan> best;
    for (const Way &way : waysOf(kernel))
      for (const Use &use : usesOf(kernel, way)) {
        const Home &home = homes_[use.operand->tensor];
        const bool isAllowed = kind_ == Shard::Data
                                   ? way.axis.has_value()
                                   : !home.isWhole && (way.axis || isFloat(kernel.anchorType));
        if (isAllowed && use.axis && home.split)
          if (const auto split = splitOfAxis(use.operand->view, *use.axis, *home.split))
            consider(kernel, {way, split->times(use.ratio)}, best);
      }
    return best;
  }

  /// A split of the result's axis that its readers can follow: of each piece that they read apart,
  /// and in whole heads.
  Split splitForReaders(const Kernel &kernel, int64_t axis) const {
    const int64_t extent = kernel.shape[axis];
    int64_t period = 0;
    int64_t grain = 1;
    if (axis + 1 == std::ssize(kernel.shape))
      for (const Operand *reader : readers_[kernel.results[0]])
        for (const std::vector<Factor> &factors : reader->view.axes)
          for (const Factor factor : factors)
            if (factor.stride > 0 && factor.stride < extent) {
              period = std::max(period, factor.extent * factor.stride);
              grain = std::max(grain, factor.stride);
            }
    if (period < shards_ || extent % period != 0)
      period = extent;
    // Products are fastest on whole vectors.
    for (const int64_t wanted : {grain > 1 ? grain : 8, int64_t{8}})
      if (period % wanted == 0 && period / wanted >= shards_)
        return Split::even(period, shards_, wanted);
    return Split::even(period, shards_);
  }

  /// A split that gives each shard its own part of the kernel's weight.
  std::optional<Plan> splitWeight(const Kernel &kernel) const {
    std::optional<Plan> best;
    const bool isLookup = std::holds_alternative<ir::Gather>(kernel.anchor);
    if (!isLookup && !std::holds_alternative<ir::Contract>(kernel.anchor) &&
        !std::holds_alternative<ir::Convolve>(kernel.anchor))
      return best;
    for (const Way &way : waysOf(kernel))
      for (size_t i = 0; i < (isLookup ? 1 : 2); ++i) {
        const Operand &input = kernel.inputs[i];
        if (way.axis && way.inputAxes[i] &&
            (info(input.tensor).prepared || bound_.contains(input.tensor)) &&
            input.view.stride(*way.inputAxes[i]) != 0 && kernel.shape[*way.axis] >= shards_)
          consider(kernel, {way, splitForReaders(kernel, *way.axis)}, best);
      }
    return best;
  }

  std::optional<Plan> choose(const Kernel &kernel) const {
    std::optional<Plan> followed = follow(kernel);
    if (followed && followed->gatheredBytes == 0)
      return followed;
    if (std::optional<Plan> plan = kind_ == Shard::Tensor ? splitWeight(kernel) : std::nullopt)
      return plan;
    int64_t allBytes = 0;
    forEachOperand(kernel, [&](const Operand &read) { allBytes += bytesToGather(read.tensor); });
    return followed && followed->gatheredBytes < allBytes ? followed : std::nullopt;
  }

  void gather(TensorId tensor) {
    Home &home = homes_[tensor];
    if (!std::exchange(home.isWhole, true))
      sharded_.steps.push_back({Collective{home.parts, tensor, home.split}, std::nullopt, origin_});
  }

  const std::vector<TensorId> &partsOfWeight(TensorId weight, const Split &split) {
    std::vector<TensorId> &parts = weightParts_[{weight, split}];
    for (int64_t shard = std::ssize(parts); shard < shards_; ++shard) {
      const ir::Value whole{sharded_.frame.preparation.get(), *info(weight).prepared};
      const ir::Value part =
          ir::sliceAxis(ir::reshape(whole, {whole.type().size() / split.period(), split.period()}),
                        1, split.bounds[shard], split.width(shard));
      parts.push_back(addTensor(sharded_.frame, {part.type(), info(weight).name, part.id}));
    }
    return parts;
  }

  /// What each shard reads: its own part where that will do, and otherwise the whole.
  std::vector<Operand> operandsOf(const Use &use, const Split &split) {
    const TensorId tensor = use.operand->tensor;
    std::vector<View> views = viewsOf(use, split);
    std::vector<TensorId> tensors(shards_, tensor);
    const bool isWeight = info(tensor).prepared.has_value();
    std::optional<Split> stored =
        homes_[tensor].parts.empty() ? std::nullopt : homes_[tensor].split;
    if (isWeight && use.axis)
      stored = splitOfTensor(use.operand->view, *use.axis, *split.over(use.ratio));
    std::vector<View> within;
    if (stored && info(tensor).type.size() % stored->period() == 0)
      within = withinParts(views, *stored);
    if (within.empty()) {
      gather(tensor);
    } else {
      views = within;
      tensors = isWeight ? partsOfWeight(tensor, *stored) : homes_[tensor].parts;
    }
    std::vector<Operand> operands;
    operands.reserve(shards_);
    for (int64_t shard = 0; shard < shards_; ++shard)
      operands.push_back({tensors[shard], views[shard]});
    return operands;
  }

  /// The kernel for each shard, with results of its own.
  std::vector<TensorId> addKernels(const Kernel &kernel, const Plan &plan) {
    std::vector<std::vector<Operand>> operands;
    for (const Use &use : usesOf(kernel, plan.way))
      operands.push_back(operandsOf(use, plan.split));
    std::vector<TensorId> results;
    for (int64_t shard = 0; shard < shards_; ++shard) {
      Kernel part = kernel;
      size_t next = 0;
      for (std::vector<Operand> *list : {&part.inputs, &part.extras})
        for (Operand &operand : *list)
          operand = operands[next++][shard];
      if (const std::optional<int64_t> axis = plan.way.axis)
        part.shape[*axis] = part.shape[*axis] / plan.split.period() * plan.split.width(shard);
      for (TensorId &result : part.results) {
        result =
            addTensor(sharded_.frame, {{info(result).type.dtype, part.shape}, info(result).name});
        results.push_back(result);
      }
      sharded_.steps.push_back({std::move(part), shard, origin_});
    }
    return results;
  }

  void addParts(const Kernel &kernel, const Plan &plan) {
    const std::vector<TensorId> parts = addKernels(kernel, plan);
    const Split split = plan.split.times(rowMajorStrides(kernel.shape)[*plan.way.axis]);
    for (const TensorId result : kernel.results)
      homes_[result] = {false, split};
    for (size_t i = 0; i < parts.size(); ++i)
      homes_[kernel.results[i % kernel.results.size()]].parts.push_back(parts[i]);
  }

  /// Partial sums of halves are kept in f32.
  void addPartialSums(const Kernel &kernel, const Plan &plan) {
    const DType wide = accumulatorOf(kernel.anchorType);
    const TensorId sums =
        addTensor(sharded_.frame, {{wide, kernel.shape}, info(kernel.results[0]).name});
    Kernel partial =
        plainKernel(kernel.anchor, kernel.inputs, {kernel.anchorType, kernel.shape}, sums);
    partial.sources = kernel.sources;
    if (wide != kernel.anchorType) {
      partial.body.instructions.push_back(
          {Instruction::Kind::Apply, wide, ir::Pointwise::Convert, {0}});
      partial.body.results = {1};
    }
    Collective allReduce{addKernels(partial, plan), sums};
    sharded_.steps.push_back({std::move(allReduce), std::nullopt, origin_});
    for (const Operand &extra : kernel.extras)
      gather(extra.tensor);
    sharded_.steps.push_back({bodyOn(kernel, sums), std::nullopt, origin_});
  }

  Shard kind_;
  int64_t shards_;
  std::vector<Step> steps_;
  size_t origin_ = 0;
  /// By the tensors of the unsplit program.
  std::vector<Home> homes_;
  std::vector<std::vector<const Operand *>> readers_;
  std::map<std::pair<TensorId, Split>, std::vector<TensorId>> weightParts_;
  std::set<TensorId> bound_;
  ShardedProgram sharded_;
};

} // namespace

ShardedProgram split(KernelProgram program, Shard kind, int64_t shards) {
  return Splitter(std::move(program), kind, shards).run();
}

} // namespace quadrel::compiler::gpu
