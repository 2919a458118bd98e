// Pipelines. Every rank takes its steps from one order of all of them, so the sends and receives
// between any two ranks match, and cannot wait for each other in a ring.
#include "compiler/cuda/shard/Collectives.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace quadrel::compiler::gpu {
namespace {

using Kind = Communicate::Kind;

struct Staged {
  Step step;
  /// None for a step that every rank does.
  std::optional<int64_t> rank;
  /// The first micro-batch that needs it.
  int64_t turn = 0;
};

/// Lets each micro-batch go as far as it can before the next one starts.
void orderByTurn(const KernelProgram &program, std::vector<Staged> &steps) {
  std::map<TensorId, int64_t> neededBy;
  std::map<TensorId, int64_t> overwrittenIn;
  for (size_t i = steps.size(); i-- > 0;) {
    Staged &staged = steps[i];
    for (const TensorId result : resultsOf(staged.step))
      if (neededBy.contains(result))
        staged.turn = std::min(staged.turn, neededBy[result]);
    forEachOperand(staged.step, [&](const Operand &read) {
      if (overwrittenIn.contains(read.tensor))
        staged.turn = std::min(staged.turn, overwrittenIn[read.tensor]);
    });
    for (const TensorId result : resultsOf(staged.step))
      if (const std::optional<TensorId> old = program.tensors[result].reuses)
        overwrittenIn[*old] = staged.turn;
    forEachOperand(staged.step, [&](const Operand &read) {
      int64_t &turn = neededBy.try_emplace(read.tensor, staged.turn).first->second;
      turn = std::min(turn, staged.turn);
    });
  }
  std::ranges::stable_sort(steps, {}, &Staged::turn);
}

/// Every rank ends a run with all the outputs.
void shareOutputs(KernelProgram &program, const std::map<TensorId, int64_t> &makers, int64_t rank) {
  std::map<TensorId, TensorId> copies;
  for (Port &port : program.outputs) {
    if (!port.operand || !makers.contains(port.operand->tensor))
      continue;
    const TensorId tensor = port.operand->tensor;
    if (!copies.contains(tensor)) {
      const int64_t root = makers.at(tensor);
      copies[tensor] = addTensor(program, program.tensors[tensor]);
      addCommunication(program, {Kind::Broadcast, root},
                       root == rank ? std::optional(tensor) : std::nullopt, copies[tensor]);
    }
    port.operand->tensor = copies[tensor];
  }
}

} // namespace

KernelProgram stageOfRank(ShardedProgram sharded, int64_t microBatches, const Axes &stages,
                          const Placement &placement) {
  KernelProgram own = std::move(sharded.frame);
  std::vector<Step> &main = own.main.steps;
  const std::set<TensorId> bound = boundTensorsOf(own);
  std::vector<Staged> steps;
  for (ShardStep &step : sharded.steps) {
    if (const auto *collective = std::get_if<Collective>(&step.action))
      addCollective(own, *collective, {.shards = microBatches});
    else
      main.push_back(std::get<Step>(std::move(step.action)));
    for (Step &made : std::exchange(main, {})) {
      std::optional<int64_t> rank;
      if (!updatesInPart(own, made, bound))
        rank = placement.rankOf(stages[step.origin]);
      steps.push_back({std::move(made), rank, step.shard.value_or(microBatches)});
    }
  }
  orderByTurn(own, steps);

  std::map<TensorId, std::set<int64_t>> readers;
  for (const Staged &staged : steps)
    forEachOperand(staged.step, [&](const Operand &read) {
      for (int64_t rank = 0; rank < placement.ranks; ++rank)
        if (staged.rank.value_or(rank) == rank)
          readers[read.tensor].insert(rank);
    });
  std::map<TensorId, int64_t> makers;
  for (const Staged &staged : steps) {
    if (staged.rank.value_or(placement.rank) == placement.rank)
      main.push_back(staged.step);
    if (!staged.rank)
      continue;
    for (const TensorId result : resultsOf(staged.step)) {
      makers[result] = *staged.rank;
      for (const int64_t reader : readers[result]) {
        if (staged.rank == placement.rank && reader != placement.rank)
          addCommunication(own, {Kind::Send, reader}, result, std::nullopt);
        if (staged.rank != placement.rank && reader == placement.rank)
          addCommunication(own, {Kind::Receive, *staged.rank}, std::nullopt, result);
      }
    }
  }
  if (placement.usesNccl)
    shareOutputs(own, makers, placement.rank);
  return own;
}

} // namespace quadrel::compiler::gpu
