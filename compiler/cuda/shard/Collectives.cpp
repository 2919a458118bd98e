#include "compiler/cuda/shard/Collectives.hpp"

#include "compiler/cuda/Steps.hpp"

#include <span>

namespace quadrel::compiler::gpu {
namespace {

using Kind = Communicate::Kind;

void addSum(KernelProgram &program, std::span<const TensorId> parts, TensorId result) {
  if (parts.size() > mostOperands) {
    std::vector<TensorId> fewer{addTensor(program, program.tensors[result])};
    addSum(program, parts.first(mostOperands), fewer.front());
    fewer.insert(fewer.end(), parts.begin() + mostOperands, parts.end());
    return addSum(program, fewer, result);
  }
  const TensorType &type = program.tensors[result].type;
  Kernel kernel{.shape = type.shape, .anchorType = type.dtype, .results = {result}};
  std::vector<Instruction> &body = kernel.body.instructions;
  for (const TensorId part : parts) {
    const auto at = static_cast<std::int32_t>(body.size());
    body.push_back({Instruction::Kind::Extra, type.dtype, {}, {(at + 1) / 2}});
    if (at > 0)
      body.push_back({Instruction::Kind::Apply, type.dtype, ir::Pointwise::Add, {at - 1, at}});
    kernel.extras.push_back({part, View::contiguous(type.shape)});
  }
  kernel.body.results = {static_cast<std::int32_t>(body.size() - 1)};
  kernel.sources = {"all-reduce"};
  program.main.steps.emplace_back(std::move(kernel));
}

/// Lays matrices side by side in one of `width` columns.
void addJoin(KernelProgram &program, const std::vector<Operand> &pieces, int64_t width,
             TensorId result) {
  TensorType &type = program.tensors[result].type;
  type.shape = {type.size() / width, width};
  Assemble join;
  int64_t column = 0;
  for (const Operand &piece : pieces) {
    join.origins.push_back({0, column});
    column += piece.view.extent(1);
  }
  if (column < width)
    join.fill = Scalar{type.dtype};
  Kernel kernel = plainKernel(join, pieces, type, result);
  kernel.sources = {"all-gather"};
  program.main.steps.emplace_back(std::move(kernel));
}

void addAllReduce(KernelProgram &kernels, const Collective &collective,
                  const Placement &placement) {
  const std::span own(collective.parts.begin() + placement.firstShardOf(placement.rank),
                      collective.parts.begin() + placement.firstShardOf(placement.rank + 1));
  if (!placement.usesNccl)
    return addSum(kernels, own, collective.whole);
  TensorId sum = own.front();
  if (own.size() > 1)
    addSum(kernels, own, sum = addTensor(kernels, kernels.tensors[collective.whole]));
  addCommunication(kernels, {Kind::AllReduce}, sum, collective.whole);
}

void addAllGather(KernelProgram &kernels, const Collective &collective,
                  const Placement &placement) {
  const Split &split = *collective.split;
  const TensorInfo whole = kernels.tensors[collective.whole];
  const int64_t rows = whole.type.size() / split.period();
  std::vector<Operand> pieces;
  for (int64_t shard = 0; shard < split.shards(); ++shard)
    if (placement.rankOf(shard) == placement.rank)
      pieces.push_back({collective.parts[shard], View::contiguous({rows, split.width(shard)})});
  if (placement.usesNccl) {
    // NCCL gathers equal amounts, so each rank pads its own to the widest.
    Axes widths(placement.ranks);
    for (int64_t shard = 0; shard < split.shards(); ++shard)
      widths[placement.rankOf(shard)] += split.width(shard);
    const int64_t widest = std::ranges::max(widths);
    const auto addMatrices = [&](int64_t count) {
      return addTensor(kernels, {{whole.type.dtype, {count * rows, widest}}, whole.name});
    };
    TensorId sent = pieces.front().tensor;
    if (pieces.front().view.extent(1) != widest)
      addJoin(kernels, pieces, widest, sent = addMatrices(1));
    if (rows == 1 && widest * placement.ranks == split.period())
      return addCommunication(kernels, {Kind::AllGather}, sent, collective.whole);
    const TensorId received = addMatrices(placement.ranks);
    addCommunication(kernels, {Kind::AllGather}, sent, received);
    pieces.clear();
    for (int64_t rank = 0; rank < placement.ranks; ++rank) {
      pieces.push_back({received, *View::contiguous({rows, widest}).sliced(1, 0, widths[rank], 1)});
      pieces.back().view.offset = rank * rows * widest;
    }
  }
  addJoin(kernels, pieces, split.period(), collective.whole);
}

} // namespace

void addCollective(KernelProgram &program, const Collective &collective,
                   const Placement &placement) {
  (collective.split ? addAllGather : addAllReduce)(program, collective, placement);
}

KernelProgram programOfRank(ShardedProgram program, const Placement &placement) {
  KernelProgram own = std::move(program.frame);
  for (ShardStep &step : program.steps) {
    if (const auto *collective = std::get_if<Collective>(&step.action))
      addCollective(own, *collective, placement);
    else if (!step.shard || placement.rankOf(*step.shard) == placement.rank)
      own.main.steps.push_back(std::get<Step>(std::move(step.action)));
  }
  return own;
}

} // namespace quadrel::compiler::gpu
