#include "compiler/cuda/LongAttention.hpp"

#include "compiler/cuda/Wgmma.hpp"

#include <fmt/core.h>

namespace quadrel::compiler::gpu {
namespace {

constexpr int64_t mostStages = 4;
constexpr int64_t barrierBytes = 32 + (32 * mostStages);
/// What the L2 cache keeps of keys and values that every multiprocessor reads.
constexpr int64_t cachedBytes = 24 << 20;

/// A tiling, and the memory that it takes.
struct Tiling {
  Tiling(const cuda::Gpu &gpu, const AttentionProblem &problem, int64_t teams, int64_t keys)
      : plan{4 * teams, 1, 1, keys}, columns(roundUp(problem.columns, 64)) {
    const int64_t depth = roundUp(problem.depth, 64);
    const int64_t stageBytes = 2 * keys * (depth + columns);
    const int64_t otherBytes = (4 * plan.blockQueries() * depth) + (plan.queryWarps * 8 * 72 * 4);
    stages = std::min((gpu.sharedBytes - otherBytes - barrierBytes) / stageBytes, mostStages);
    barriers = otherBytes + (stages * stageBytes);
    teamRegisters = teams == 2 ? 224 : 160;
    producerRegisters = teams == 2 ? 56 : 32;
    fits = stages >= 2 && problem.scoreRegisters(keys) + (columns / 2) + 32 <= teamRegisters;
  }

  AttentionPlan plan;
  int64_t columns, stages, barriers, teamRegisters, producerRegisters;
  bool fits;
};

std::vector<Tiling> tilingsFor(const cuda::Gpu &gpu, const AttentionProblem &problem) {
  std::vector<Tiling> tilings;
  if (gpu.arch != 90 || !isHalf(problem.type) || problem.queries <= 64 ||
      std::max(problem.depth, problem.columns) > 128 || !problem.stridedOperands())
    return tilings;
  for (const auto &[teams, mostKeys] : {std::pair(2, 128), {3, 96}, {2, 64}}) {
    const int64_t keys = problem.attention.causal
                             ? mostKeys
                             : roundUp(ceilDiv(problem.keys, ceilDiv(problem.keys, mostKeys)), 16);
    const Tiling tiling(gpu, problem, teams, keys);
    if (tiling.fits && tiling.plan.blocks(problem) >= gpu.multiprocessors / 2 &&
        tiling.plan.blockQueries() < problem.queries + 64 &&
        std::ranges::count(tilings, tiling.plan, &Tiling::plan) == 0)
      tilings.push_back(tiling);
  }
  return tilings;
}

cuda::Candidate candidateOf(Context &context, const AttentionProblem &problem,
                            const Tiling &tiling) {
  const AttentionPlan &plan = tiling.plan;
  const std::vector<Operand> &inputs = problem.kernel.inputs;
  const bool isInlined = context.inlined.contains(inputs[0].tensor);
  const int64_t bytes =
      2 * (elementCount(inputs[1].view.shape()) + elementCount(inputs[2].view.shape()));
  const bool isPaired = problem.attention.causal && bytes > cachedBytes &&
                        ceilDiv(problem.queries, plan.blockQueries()) % 2 == 0;
  const int64_t blocks =
      std::min<int64_t>(plan.blocks(problem) / (isPaired ? 2 : 1), context.gpu().multiprocessors);
  Writer writer(context);
  writer.extent("BLOCKS", blocks);
  writer.flag("PAIRED", isPaired);
  writer.flag("COMPUTES_QUERIES", isInlined);
  writer.integer("BARRIERS", tiling.barriers);
  writer.integer("TEAM_REGISTERS", tiling.teamRegisters);
  writer.integer("PRODUCER_REGISTERS", tiling.producerRegisters);
  plan.write(writer, context, problem, tiling.stages, tiling.columns);
  writer.include("hopper");
  writer.code(multiplyFunction(problem.type, plan.warpKeys));
  writer.code(multiplyHeldFunction(problem.type, tiling.columns));
  cuda::KernelLaunch launch =
      writer.finish("pingpong", blocks, plan.threads() + 128, tiling.barriers + barrierBytes);
  const auto [q, k, v] = *problem.stridedOperands();
  launch.maps = {
      {q, {1, plan.blockQueries(), 1}}, {k, {1, plan.warpKeys, 1}}, {v, {1, plan.warpKeys, 1}}};
  // Queries that are computed lie nowhere, and their map is not read.
  if (isInlined)
    launch.maps[0] = launch.maps[1];
  return {
      fmt::format("pingpong {}x{} stages {}", plan.blockQueries(), plan.warpKeys, tiling.stages),
      {launch}};
}

} // namespace

Candidates longAttentionCandidates(Context &context, const AttentionProblem &problem) {
  Candidates candidates;
  const bool isInlined = context.inlined.contains(problem.kernel.inputs[0].tensor);
  for (const Tiling &tiling : tilingsFor(context.gpu(), problem))
    if (!isInlined || tiling.plan.blockQueries() == 128)
      candidates.push_back(candidateOf(context, problem, tiling));
  return candidates;
}

bool isLongAttention(const cuda::Gpu &gpu, const AttentionProblem &problem) {
  const std::vector<Tiling> tilings = tilingsFor(gpu, problem);
  return problem.keys >= 512 && !tilings.empty() && tilings[0].plan.blockQueries() == 128 &&
         tilings[0].plan.blocks(problem) >= gpu.multiprocessors;
}

bool computesQueries(const Context &context, const Kernel &kernel) {
  const auto *attention = std::get_if<ir::Attention>(&kernel.anchor);
  if (attention == nullptr || context.isTraining)
    return false;
  // A job must last long enough to hide the next one's queries.
  const AttentionProblem problem(context, kernel, *attention);
  return problem.keys >= 2048 && problem.run() == 8 && runOf(kernel.inputs[2].view) >= 8 &&
         isLongAttention(context.gpu(), problem);
}

} // namespace quadrel::compiler::gpu
