#include "compiler/cuda/shard/Place.hpp"

#include "compiler/kernel/InPlace.hpp"
#include "lib/support/Fail.hpp"

#include <set>

namespace quadrel::compiler::gpu {
namespace {

// Rough figures for NCCL over NVLink, and for PCIe 4. They only rank the ways to shard.
constexpr double transferSeconds = 10e-6;
constexpr double linkBytesPerSecond = 200e9;
constexpr double hostBytesPerSecond = 25e9;

Placed placeAs(Shard kind, KernelProgram program, const Placement &placement) {
  const int64_t batch = batchOf(program);
  const int64_t shards = placement.shards;
  if (kind == Shard::Pipeline) {
    const int64_t microBatches = std::min(batch, shards);
    return {stageOfRank(std::move(program), microBatches, placement),
            {.sharding = "pipeline", .shards = shards, .microBatches = microBatches}};
  }
  if (kind == Shard::Data && batch < shards)
    fail("data parallelism splits the inputs' first axis, and a batch of {} is too small for {} "
         "devices; use a larger batch, or shard 'pipeline' or 'tensor'",
         batch, shards);
  return {programOfRank(split(std::move(program), kind, shards), placement),
          {.sharding = kind == Shard::Data ? "data" : "tensor", .shards = shards}};
}

/// A run's time, judged by one rank's share.
double secondsOf(const Placed &placed, int64_t ranks, int64_t memoryBytes) {
  const KernelProgram &kernels = placed.program.kernels;
  double seconds = 0;
  std::set<TensorId> weights;
  int64_t weightBytes = 0;
  for (const Step &step : kernels.main.steps) {
    seconds += gpu::secondsOf(kernels, step);
    forEachOperand(step, [&](const Operand &read) {
      if (kernels.tensors[read.tensor].prepared && weights.insert(read.tensor).second)
        weightBytes += kernels.tensors[read.tensor].type.byteSize();
    });
  }
  for (const auto &[result, transfer] : placed.program.transfers) {
    const int64_t bytes =
        kernels.tensors[transfer.from < 0 ? result : transfer.from].type.byteSize();
    const int passes = transfer.kind == cuda::Transfer::Kind::AllReduce ? 2 : 1;
    seconds +=
        transferSeconds +
        (passes * std::max(bytes, kernels.tensors[result].type.byteSize()) / linkBytesPerSecond);
  }
  // A pipeline fills and drains.
  if (const auto turns = static_cast<double>(placed.arrangement.microBatches); turns > 0)
    seconds *= (turns + ranks - 1) / turns;
  return seconds + (std::max<int64_t>(weightBytes - memoryBytes, 0) / hostBytesPerSecond);
}

Shard fastest(const KernelProgram &program, Placement placement, int64_t memoryBytes) {
  placement.rank = 0;
  std::multimap<double, Shard> times;
  for (const Shard kind : {Shard::Data, Shard::Tensor, Shard::Pipeline})
    if (kind != Shard::Data || batchOf(program) >= placement.shards)
      times.emplace(secondsOf(placeAs(kind, program, placement), placement.ranks, memoryBytes),
                    kind);
  return times.begin()->second;
}

} // namespace

Placed place(KernelProgram program, const Placement &placement, int64_t memoryBytes) {
  if (placement.shards == 1 && !placement.usesNccl)
    return {{std::move(program)}};
  const Shard kind =
      placement.shard == Shard::Auto
          ? fastest(program, placement, placement.weightBudget.value_or(memoryBytes >> 30 << 30))
          : placement.shard;
  Placed placed = placeAs(kind, std::move(program), placement);
  updateInPlace(placed.program.kernels, placed.program.standIns());
  return placed;
}

RankProgram allReduceOfRank(int64_t size, const Placement &placement) {
  const TensorType type{DType::F32, {size}};
  KernelProgram frame{.preparation = std::make_shared<ir::Function>()};
  Collective collective;
  for (int64_t shard = 0; shard < placement.shards; ++shard) {
    collective.parts.push_back(addTensor(frame, {type, "part"}));
    if (placement.rankOf(shard) == placement.rank)
      frame.inputs.push_back(
          {"part", type, Operand{collective.parts.back(), View::contiguous({size})}});
  }
  collective.whole = addTensor(frame, {type, "sum"});
  frame.outputs.push_back({"sum", type, Operand{collective.whole, View::contiguous({size})}});
  return programOfRank({std::move(frame), {{collective}}}, placement);
}

void replaceStandIns(cuda::Program &program, std::map<TensorId, cuda::Transfer> transfers) {
  for (cuda::Step &step : program.main)
    if (const auto *task = std::get_if<cuda::Task>(&step.action))
      // A later task with the same result updates it in place.
      if (const auto found = transfers.extract(task->results.front()))
        step.action = found.mapped();
}

} // namespace quadrel::compiler::gpu
