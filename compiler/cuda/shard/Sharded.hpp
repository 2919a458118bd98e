// A kernel program on its way from one device to several: split() deals its work to shards, then
// programOfRank() or stageOfRank() keeps what one process runs.
#pragma once

#include "compiler/cuda/Placement.hpp"
#include "compiler/cuda/Steps.hpp"
#include "compiler/cuda/shard/Split.hpp"
#include "lib/cuda/Program.hpp"

#include <map>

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

/// What one process runs.
struct RankProgram {
  KernelProgram kernels;
  /// By result. In `kernels`, each is a stand-in that touches the same tensors.
  std::map<TensorId, cuda::Transfer> transfers;

  /// Appends a transfer, whose `from` or `to` is -1 where this rank has none.
  void add(cuda::Transfer transfer);
  /// The results of the stand-ins.
  std::set<TensorId> standIns() const;
};

/// A resident or mutable parameter says nothing of the batch.
bool mayHaveBatch(const Port &input);
/// Whether a step is a scatter, a branch or a loop that works in place on one of `parameters`.
/// Every rank holds those whole and does such a step itself, so that only the updates travel.
bool updatesInPart(const KernelProgram &program, const Step &step,
                   const std::set<TensorId> &parameters);

/// The leading extent that most of the inputs' bytes have.
int64_t batchOf(const KernelProgram &program);

/// Tensor: products are split along their weights. Data: the batch is split, and must be at least
/// `shards`. Other kernels follow their operands; what cannot, gathers them and is done whole.
ShardedProgram split(KernelProgram program, Shard kind, int64_t shards);

/// The shards of one rank. Those of a collective that share the card meet in our own kernels.
RankProgram programOfRank(ShardedProgram program, const Placement &placement);

/// One rank's stages of a pipeline, through which the batch passes in `microBatches` parts.
RankProgram stageOfRank(KernelProgram program, int64_t microBatches, const Placement &placement);

/// A rough time on a data-centre GPU, the same on every rank.
double secondsOf(const KernelProgram &program, const Step &step);

} // namespace quadrel::compiler::gpu
