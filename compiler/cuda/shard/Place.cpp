#include "compiler/cuda/shard/Place.hpp"

#include "compiler/cuda/shard/GpuCosts.hpp"
#include "compiler/kernel/InPlace.hpp"
#include "compiler/shard/Ranking.hpp"
#include "lib/support/Fail.hpp"

namespace quadrel::compiler::gpu {
namespace {

/// A plan that gives all the shards to one kind of parallelism.
struct PurePlan : ShardPlan {
  Shard kind = Shard::Auto;
};

PurePlan choosePlan(Sharder &sharder, const GpuCosts &costs, int64_t rows,
                    const Placement &placement) {
  const int64_t shards = placement.shards;
  if (placement.shard == Shard::Data && rows < shards)
    fail("data parallelism splits the inputs' first axis, and a batch of {} is too small for {} "
         "devices; use a larger batch, or shard 'pipeline' or 'tensor'",
         rows, shards);
  const auto may = [&](Shard kind) {
    return placement.shard == kind || placement.shard == Shard::Auto;
  };
  std::vector<PurePlan> plans;
  // Shares of the batch are ways, which may gather for an op that mixes samples.
  if (may(Shard::Data) && rows >= shards)
    plans.push_back({sharder.plan({.ways = shards}, false), Shard::Data});
  if (may(Shard::Tensor))
    plans.push_back({sharder.plan({.ways = shards}), Shard::Tensor});
  // Stages are expected to overlap only where the samples are proven to stay apart.
  if (may(Shard::Pipeline)) {
    ShardPlan plan =
        sharder.plan({.stages = shards, .microBatches = std::min(sharder.batch().size, shards)});
    plan.cost += costs.pipelineCycles(plan.sharding.stages);
    plans.push_back({std::move(plan), Shard::Pipeline});
  }
  return rankPlans(std::move(plans)).front();
}

std::vector<std::optional<KernelCut>> cutsOf(const KernelProgram &program, const Workload &workload,
                                             const ShardPlan &plan) {
  std::vector<std::optional<KernelCut>> cuts(plan.divisions.size());
  for (size_t step = 0; step < cuts.size(); ++step)
    if (plan.divisions[step].axis != Index::none)
      cuts[step] = cutOf(std::get<Kernel>(program.main.steps[step]), workload.tasks[step].space,
                         plan.divisions[step]);
  return cuts;
}

Placed placeSharded(const KernelProgram &program, const Placement &placement, int64_t memoryBytes) {
  const int64_t shards = placement.shards;
  const GpuCosts costs(program, memoryBytes / ceilDiv(shards, placement.ranks));
  const Workload &workload = costs.workload();
  const Spreading spreading;
  Sharder sharder(workload, spreading, shards, costs);
  const int64_t rows = batchRowsOf(workload.tensors);
  const PurePlan plan = choosePlan(sharder, costs, rows, placement);
  if (plan.kind != Shard::Pipeline)
    return {programOfRank(split(program, cutsOf(program, workload, plan), shards), placement),
            {.sharding = plan.kind == Shard::Data ? "data" : "tensor", .shards = shards}};

  // Micro-batches are shares of the batch that all lie on the same cards.
  const int64_t microBatches = std::min(rows, shards);
  const auto cuts = cutsOf(program, workload, sharder.plan({.ways = microBatches}, false));
  return {stageOfRank(split(program, cuts, microBatches), microBatches, plan.staging.stageOf,
                      placement),
          {.sharding = "pipeline", .shards = shards, .microBatches = microBatches}};
}

} // namespace

Placed place(KernelProgram program, const Placement &placement, int64_t memoryBytes) {
  if (placement.shards == 1 && !placement.usesNccl)
    return {std::move(program)};
  Placed placed =
      placeSharded(program, placement, placement.weightBudget.value_or(memoryBytes >> 30 << 30));
  updateInPlace(placed.program);
  return placed;
}

KernelProgram allReduceOfRank(int64_t size, const Placement &placement) {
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

} // namespace quadrel::compiler::gpu
