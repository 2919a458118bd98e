#include "compiler/cuda/shard/Sharded.hpp"
#include "lib/ir/Ops.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace quadrel::compiler::gpu {
namespace {

/// Where a tensor's values are.
struct Home {
  bool isWhole = true;
  std::optional<Split> split;
  std::vector<TensorId> parts;
};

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
  Splitter(KernelProgram program, int64_t shards)
      : shards_(shards), steps_(std::exchange(program.main.steps, {})),
        homes_(program.tensors.size()), sharded_{std::move(program)} {}

  ShardedProgram run(const std::vector<std::optional<KernelCut>> &cuts) && {
    for (; origin_ < steps_.size(); ++origin_) {
      if (const std::optional<KernelCut> &cut = cuts[origin_]) {
        const auto &kernel = std::get<Kernel>(steps_[origin_]);
        cut->result ? addParts(kernel, *cut) : addPartialSums(kernel, *cut);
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
  std::vector<Operand> operandsOf(const Operand &operand, const CutOperand &cut) {
    const TensorId tensor = operand.tensor;
    std::vector<View> views = cut.views;
    std::vector<TensorId> tensors(shards_, tensor);
    const bool isWeight = info(tensor).prepared.has_value();
    std::optional<Split> stored = homes_[tensor].split;
    if (isWeight && cut.along)
      stored = splitOfTensor(operand.view, cut.along->axis, cut.along->split);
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
  std::vector<TensorId> addKernels(const Kernel &kernel, const KernelCut &cut) {
    std::vector<std::vector<Operand>> operands;
    for (const std::vector<Operand> *list : {&kernel.inputs, &kernel.extras})
      for (const Operand &operand : *list)
        operands.push_back(operandsOf(operand, cut.operands[operands.size()]));
    std::vector<TensorId> results;
    for (int64_t shard = 0; shard < shards_; ++shard) {
      Kernel part = kernel;
      size_t next = 0;
      for (std::vector<Operand> *list : {&part.inputs, &part.extras})
        for (Operand &operand : *list)
          operand = operands[next++][shard];
      part.shape = cut.shapeOf(kernel.shape, shard);
      for (TensorId &result : part.results) {
        result =
            addTensor(sharded_.frame, {{info(result).type.dtype, part.shape}, info(result).name});
        results.push_back(result);
      }
      sharded_.steps.push_back({std::move(part), shard, origin_});
    }
    return results;
  }

  void addParts(const Kernel &kernel, const KernelCut &cut) {
    const std::vector<TensorId> parts = addKernels(kernel, cut);
    const Split split = cut.result->split.times(rowMajorStrides(kernel.shape)[cut.result->axis]);
    for (const TensorId result : kernel.results)
      homes_[result] = {false, split};
    for (size_t i = 0; i < parts.size(); ++i)
      homes_[kernel.results[i % kernel.results.size()]].parts.push_back(parts[i]);
  }

  /// Partial sums of halves are kept in f32.
  void addPartialSums(const Kernel &kernel, const KernelCut &cut) {
    const DType wide = accumulatorOf(kernel.anchorType);
    const TensorId sums =
        addTensor(sharded_.frame, {{wide, kernel.shape}, info(kernel.results[0]).name});
    Kernel partial =
        plainKernel(kernel.anchor, kernel.inputs, {kernel.anchorType, kernel.shape}, sums);
    partial.sources = kernel.sources;
    partial.encodings = kernel.encodings;
    if (wide != kernel.anchorType) {
      partial.body.instructions.push_back(
          {Instruction::Kind::Apply, wide, ir::Pointwise::Convert, {0}});
      partial.body.results = {1};
    }
    Collective allReduce{addKernels(partial, cut), sums};
    sharded_.steps.push_back({std::move(allReduce), std::nullopt, origin_});
    for (const Operand &extra : kernel.extras)
      gather(extra.tensor);
    sharded_.steps.push_back({bodyOn(kernel, sums), std::nullopt, origin_});
  }

  int64_t shards_;
  std::vector<Step> steps_;
  size_t origin_ = 0;
  /// By the tensors of the unsplit program.
  std::vector<Home> homes_;
  std::map<std::pair<TensorId, Split>, std::vector<TensorId>> weightParts_;
  ShardedProgram sharded_;
};

} // namespace

ShardedProgram split(KernelProgram program, const std::vector<std::optional<KernelCut>> &cuts,
                     int64_t shards) {
  return Splitter(std::move(program), shards).run(cuts);
}

} // namespace quadrel::compiler::gpu
