// A kernel program on its way from one device to several: split() cuts it as the sharder chose,
// then programOfRank() or stageOfRank() keeps what one process runs.
#pragma once

#include "compiler/cuda/Placement.hpp"
#include "compiler/cuda/Steps.hpp"
#include "compiler/shard/Cut.hpp"

namespace quadrel::compiler::gpu {

/// Makes a whole tensor of one part from each shard.
struct Collective {
  std::vector<TensorId> parts;
  TensorId whole = -1;
  /// An all-gather if set, and otherwise an all-reduce.
  std::optional<Split> split;
};

struct ShardStep {
  std::variant<Step, Collective> action;
  /// None for what every shard needs whole, which each process does once.
  std::optional<int64_t> shard;
  /// The step of the unsplit program that it serves.
  size_t origin = 0;
};

struct ShardedProgram {
  /// Its main block is empty. A whole tensor keeps its number, and the outputs are whole.
  KernelProgram frame;
  std::vector<ShardStep> steps;
};

/// Appends a call, whose `from` or `to` is none where this rank has none.
void addCommunication(KernelProgram &program, Communicate call, std::optional<TensorId> from,
                      std::optional<TensorId> to);

/// Whether a step is a scatter, a branch or a loop that works in place on one of `parameters`.
/// Every rank holds those whole and does such a step itself, so that only the updates travel.
bool updatesInPart(const KernelProgram &program, const Step &step,
                   const std::set<TensorId> &parameters);

/// `cuts` is by step. A step with none is done whole. An operand whose parts are not those that a
/// cut reads is gathered first.
ShardedProgram split(KernelProgram program, const std::vector<std::optional<KernelCut>> &cuts,
                     int64_t shards);

/// The shards of one rank. Those of a collective that share the card meet in our own kernels.
KernelProgram programOfRank(ShardedProgram program, const Placement &placement);

/// One rank's stages of a pipeline. The program's shards are its micro-batches, and `stages` is by
/// the steps of the unsplit program.
KernelProgram stageOfRank(ShardedProgram sharded, int64_t microBatches, const Axes &stages,
                          const Placement &placement);

} // namespace quadrel::compiler::gpu
