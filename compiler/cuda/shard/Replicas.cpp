// Data parallelism for a step of training. Each rank takes its share of the batch or of the
// micro-batches, the gradients are all-reduced as they are made, and every rank does the whole
// update.
#include "compiler/cuda/shard/Collectives.hpp"
#include "compiler/cuda/shard/Place.hpp"
#include "compiler/cuda/training/Passes.hpp"
#include "compiler/kernel/InPlace.hpp"
#include "compiler/training/Accumulation.hpp"
#include "compiler/training/Editing.hpp"
#include "compiler/training/Partition.hpp"
#include "compiler/training/Recompute.hpp"
#include "lib/support/Fail.hpp"

namespace quadrel::compiler::gpu {
namespace {

void addCalls(KernelProgram &program, const ReplicaCollective &collective,
              const Placement &placement) {
  const TensorInfo whole = program.tensors[collective.to];
  if (collective.kind == ReplicaCollective::Kind::AllGather) {
    addCollective(program,
                  {std::vector(placement.shards, collective.from), collective.to,
                   Split::even(collective.period, placement.shards)},
                  placement);
    return;
  }
  if (collective.combine == ir::Combine::Sum && isFloat(whole.type.dtype) &&
      !isHalf(whole.type.dtype)) {
    addCommunication(program, {Communicate::Kind::AllReduce}, collective.from, collective.to);
    return;
  }
  const Shape lines{1, placement.shards, whole.type.size()};
  const TensorId all = addTensor(program, {{whole.type.dtype, lines}, whole.name});
  addCommunication(program, {Communicate::Kind::AllGather}, collective.from, all);
  program.tensors[collective.to].type.shape = {1, 1, lines[2]};
  program.main.steps.emplace_back(plainKernel(ir::Reduce{collective.combine, {1}},
                                              {wholeAs(all, lines)},
                                              program.tensors[collective.to].type, collective.to));
}

KernelProgram replicaOfRank(const KernelProgram &whole, const ir::TrainingStep &training,
                            const Placement &placement) {
  Partitioned parts = partitionSamples(whole, training, placement.shards);
  KernelProgram program = std::move(parts.frame);
  const TensorId number = program.inputs.back().operand.value().tensor;
  program.inputs.pop_back();
  const TensorId rank =
      literalAs(program, Scalar::ofInteger(DType::I32, placement.rank), {}).tensor;
  program.tensors[number] = program.tensors[rank];
  for (ReplicaStep &step : parts.steps)
    if (const auto *collective = std::get_if<ReplicaCollective>(&step.action))
      addCalls(program, *collective, placement);
    else
      program.main.steps.push_back(std::get<Step>(std::move(step.action)));
  removeDeadCode(program);
  hoistAllReduces(program.main);
  updateInPlace(program);
  return program;
}

/// The sharding that the step's replicas or stages ask for.
Shard shardOf(const ir::TrainingStep &training, const Placement &placement) {
  if (training.replicas > 1 && training.stages > 1)
    fail<Unsupported>("GPUs take replicas or stages, and not both");
  const int64_t count = std::max(training.replicas, training.stages);
  if (count <= 1)
    return placement.shard;
  if (count != placement.shards)
    fail("on GPUs, {}={} must equal the number of devices, which is {}",
         training.replicas > 1 ? "replicas" : "stages", count, placement.shards);
  return training.replicas > 1 ? Shard::Data : Shard::Pipeline;
}

} // namespace

Placed placeTraining(KernelProgram program, const ir::TrainingStep &training, Placement placement,
                     int64_t memoryBytes) {
  placement.shard = shardOf(training, placement);
  const Loop *loop = accumulationOf(program, training);
  const int64_t units = loop != nullptr ? loop->assumedTrips : samplesOf(program);
  if ((placement.shard == Shard::Data || placement.shard == Shard::Auto) && placement.ranks > 1 &&
      placement.ranks == placement.shards && units % placement.shards == 0) {
    KernelProgram own = replicaOfRank(program, training, placement);
    recomputeToFit(own, training, memoryBytes);
    return {std::move(own), {.sharding = "data", .shards = placement.shards}};
  }
  recomputeToFit(program, training, memoryBytes * placement.ranks);
  return place(std::move(program), placement, memoryBytes);
}

} // namespace quadrel::compiler::gpu
