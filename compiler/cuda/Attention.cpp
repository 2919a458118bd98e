#include "compiler/cuda/Anchors.hpp"
#include "compiler/cuda/AttentionPlan.hpp"
#include "compiler/cuda/LongAttention.hpp"
#include "compiler/cuda/Wgmma.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

constexpr int64_t deepestHead = 256;

using Problem = AttentionProblem;
using Plan = AttentionPlan;

/// Whether kernels/flashlimbs.cuh takes such heads. Other cards' bf16 is too slow to gain by it.
bool suitsLimbs(const cuda::Gpu &gpu, DType type, int64_t depth, int64_t columns) {
  return type == DType::F32 && (gpu.arch == 80 || gpu.arch == 90) && depth % 4 == 0 &&
         columns % 4 == 0 && std::max(depth, columns) <= deepestHead / 2;
}

/// Matmuls beat a slow kernel, unless there is little to do or their scores would fill the memory.
bool matmulsMayWin(const cuda::Gpu &gpu, const std::vector<TensorType> &operands) {
  const int64_t scores = operands[0].size() / operands[0].shape[3] * operands[1].shape[1];
  return scores >= smallProduct / 2 && scores * 32 < gpu.memoryBytes;
}

/// Warps split the keys, and so do blocks if each would otherwise have much to read.
std::vector<Plan> plansForFewQueries(const cuda::Gpu &gpu, const Problem &problem) {
  std::vector<Plan> plans{{2, 2, 1, 64}, {2, 4, 1, 32}, {1, 4, 1, 32},
                          {2, 4, 1, 64}, {1, 8, 1, 32}, {4, 1, 1, 32}};
  // Splitting f32 takes long, so it is shared among more warps.
  if (problem.type == DType::F32)
    plans = {{1, 8, 1, 16}, {1, 4, 1, 16}, {2, 2, 1, 16}};
  else if (problem.queries <= 16)
    plans = {{1, 4, 1, 32}, {1, 8, 1, 32}, {1, 4, 1, 16}, {1, 2, 1, 32}};
  // A block reads about this much in the time that a merge takes.
  constexpr int64_t mergeBytes = 128 << 10;
  const int64_t bytes = sizeOf(problem.type) * problem.keys * (problem.depth + problem.columns);
  std::vector<Plan> parted;
  for (auto [plan, residents] : {std::pair(plans.front(), 1), {{1, 4, 1, 16}, 2}}) {
    plan.mostParts = residents * gpu.multiprocessors / plan.blocks(problem);
    if (bytes >= mergeBytes && plan.parts(problem).count() > 1)
      parted.push_back(plan);
  }
  plans.insert(plans.begin() + (bytes >= 2 * mergeBytes ? 0 : 1), parted.begin(), parted.end());
  return plans;
}

std::vector<Plan> plansFor(const cuda::Gpu &gpu, const Problem &problem) {
  if (problem.batch * problem.heads * ceilDiv(problem.queries, 64) < gpu.multiprocessors)
    return plansForFewQueries(gpu, problem);
  const auto evenly = [&](int64_t warpQueries) {
    const int64_t warps = ceilDiv(problem.queries, warpQueries);
    return ceilDiv(warps, ceilDiv(warps, 8));
  };
  if (problem.queries <= 16)
    return {{1, 4, 1, 32}, {1, 2, 1, 32}, {1, 4, 1, 16}, {1, 1, 1, 64}, {4, 1, 1, 64}};
  if (problem.type == DType::F32)
    return {{4, 1, problem.queries > 64 && problem.columns <= 64 ? 2 : 1, 16},
            {evenly(16), 1, 1, 32},
            {4, 1, 1, 16}};
  std::vector<Plan> plans{{4, 1, 1, 64}, {evenly(16), 1, 1, 64}, {4, 1, 1, 32}};
  if (problem.depth + problem.columns <= 128)
    plans.insert(plans.begin() + (problem.queries > 64 ? 0 : 1), {{4, 1, 2, 32}, {4, 1, 2, 64}});
  return plans;
}

std::optional<cuda::Candidate> flashCandidate(Context &context, const Problem &problem,
                                              const Plan &plan) {
  // With rows an odd number of chunks apart, ldmatrix meets no bank conflict.
  const int64_t size = sizeOf(problem.type);
  const int64_t columns = roundUp(problem.columns, 16);
  const int64_t keyPitch = (size * roundUp(problem.depth, 16)) + 16;
  const int64_t valuePitch = (size * columns) + 16;
  const int64_t stageBytes = plan.stepKeys() * (keyPitch + valuePitch);
  const int64_t stages = std::min(plan.parts(problem).stepsInEach(),
                                  std::max<int64_t>(2, 256 / size / plan.stepKeys()));
  const int64_t sharedBytes = std::max((plan.blockQueries() * keyPitch) + (stages * stageBytes),
                                       plan.keyWarps * plan.blockQueries() * 4 * (columns + 8));
  if (sharedBytes > context.gpu().sharedBytes)
    return std::nullopt;
  Writer writer(context);
  const KeyParts parts = plan.write(writer, context, problem, stages, columns);
  writer.integer("PADDED_DEPTH", roundUp(problem.depth, 16));
  // Left to itself, the assembler gives limbs too few registers or too many.
  const int64_t residentThreads = plan.slabs * columns > 64 ? 384 : 512;
  writer.integer("RESIDENTS",
                 isHalf(problem.type) ? 0 : std::max<int64_t>(1, residentThreads / plan.threads()));
  writer.integer("KEY_PITCH", keyPitch);
  writer.integer("VALUE_PITCH", valuePitch);
  writer.include("warp");
  if (isHalf(problem.type)) {
    writer.include("flashhalves");
  } else {
    writer.integer("ALONG", problem.run());
    for (const char *name : {"limbs", "plainquery", "flashlimbs"})
      writer.include(name);
  }
  return parts.candidate(
      context, problem.kernel,
      fmt::format("flash {}x{} warps of {}x{}", plan.queryWarps, plan.keyWarps, 16 * plan.slabs,
                  plan.warpKeys),
      writer.finish("flash", plan.blocks(problem) * parts.count(), plan.threads(), sharedBytes));
}

std::vector<Plan> hopperPlansFor(const cuda::Gpu &gpu, const Problem &problem) {
  std::vector<Plan> plans;
  if (gpu.arch != 90 || !isHalf(problem.type) || problem.queries <= 32 ||
      !problem.stridedOperands())
    return plans;
  for (const auto &[groups, mostKeys] : {std::pair(2, 64), {1, 128}, {3, 128}, {2, 128}, {1, 64}}) {
    const int64_t keys = roundUp(ceilDiv(problem.keys, ceilDiv(problem.keys, mostKeys)), 16);
    const Plan plan{4 * groups, 1, 1, keys};
    if (plan.blockQueries() < problem.queries + 64 && std::ranges::count(plans, plan) == 0 &&
        (groups == 1 || plan.blocks(problem) >= gpu.multiprocessors / 2))
      plans.push_back(plan);
  }
  return plans;
}

std::optional<cuda::Candidate> hopperCandidate(Context &context, const Problem &problem,
                                               const Plan &plan) {
  const int64_t depth = roundUp(problem.depth, 64);
  const int64_t columns = roundUp(problem.columns, 64);
  const int64_t stages = std::min<int64_t>(ceilDiv(problem.keys, plan.warpKeys), 3);
  const int64_t barriers =
      std::max(2 * ((plan.blockQueries() * depth) + (stages * plan.warpKeys * (depth + columns))),
               4 * plan.blockQueries() * (columns + 8));
  const int64_t sharedBytes = barriers + (16 * stages);
  const int64_t registers = problem.scoreRegisters(plan.warpKeys) + (columns / 2) + 32;
  const int64_t residents = std::min(65536 / (plan.threads() * registers),
                                     context.gpu().sharedBytes / (sharedBytes + 1024));
  if (residents == 0 || registers > 255)
    return std::nullopt;

  Writer writer(context);
  writer.integer("BARRIERS", barriers);
  writer.integer("RESIDENTS", residents);
  plan.write(writer, context, problem, stages, columns);
  writer.include("hopper");
  writer.code(multiplyFunction(problem.type, plan.warpKeys));
  writer.code(multiplyHeldFunction(problem.type, 64));
  cuda::KernelLaunch launch =
      writer.finish("wgflash", plan.blocks(problem), plan.threads(), sharedBytes);
  const std::array<cuda::Strided, 3> operands = *problem.stridedOperands();
  for (const cuda::Strided &operand : operands)
    launch.maps.push_back(
        {operand, {1, launch.maps.empty() ? plan.blockQueries() : plan.warpKeys, 1}});
  return cuda::Candidate{
      fmt::format("wgflash {}x{} residents {}", plan.blockQueries(), plan.warpKeys, residents),
      {launch}};
}

/// cuDNN takes seconds to compile its kernel, which only a large attention repays.
std::optional<cuda::Candidate> cudnnCandidate(const Context &context, const Problem &problem) {
  constexpr int64_t leastWork = int64_t{1} << 33;
  const Kernel &kernel = problem.kernel;
  const bool isPlain = kernel.inputs.size() == 3 && !problem.attention.causal &&
                       !problem.attention.zeroNaNRows && kernel.body.instructions.size() == 1 &&
                       kernel.results.size() == 1;
  const auto operands = problem.stridedOperands();
  if (!context.allowsLibraries || context.isTraining || context.gpu().arch < 80 || !isPlain ||
      !isHalf(problem.type) || !operands || elementCount(kernel.shape) * problem.keys < leastWork)
    return std::nullopt;
  const auto &[q, k, v] = *operands;
  return cuda::Candidate{
      "cuDNN", {cuda::AttentionCall{q, k, v, kernel.results[0], problem.attention.scale}}};
}

Candidates tensorCoreCandidates(Context &context, const Problem &problem) {
  Candidates candidates;
  const auto add = [&](const std::optional<cuda::Candidate> &candidate) {
    if (candidate)
      candidates.push_back(*candidate);
  };
  const std::vector<Plan> plans = plansFor(context.gpu(), problem);
  for (auto plan = plans.begin(); plan != plans.end(); ++plan)
    if (std::find(plans.begin(), plan, *plan) == plan && std::ssize(candidates) < context.breadth)
      add(flashCandidate(context, problem, *plan));
  const int64_t others = std::ssize(candidates);
  for (const Plan &plan : hopperPlansFor(context.gpu(), problem))
    add(hopperCandidate(context, problem, plan));
  const bool fillsGpu =
      problem.batch * problem.heads * ceilDiv(problem.queries, 64) >= context.gpu().multiprocessors;
  if (fillsGpu && problem.keys > 64)
    std::ranges::rotate(candidates, candidates.begin() + others);
  const Candidates persistent = longAttentionCandidates(context, problem);
  candidates.insert(isLongAttention(context.gpu(), problem) ? candidates.begin() : candidates.end(),
                    persistent.begin(), persistent.end());
  add(cudnnCandidate(context, problem));
  return candidates;
}

/// For kernels/decode.cuh, which explains the words. With a `cluster` above 1 there is one part.
cuda::Candidate decodeCandidate(Context &context, const Problem &problem, int64_t warps,
                                int64_t cluster, KeyParts parts) {
  const auto appends = context.appends.find(problem.kernel.results[0]);
  const bool hasAppends = appends != context.appends.end();
  const int64_t pieces = problem.queries * problem.columns / 4;
  const int64_t sharedBytes = (2 * (((problem.queries + 1) * problem.depth) + problem.columns)) +
                              (4 * warps * problem.queries * (problem.columns + 4)) +
                              (32 * (cluster > 1 ? roundUp(pieces, cluster) : 1)) + 16;
  Writer writer(context);
  writer.integer("WARPS", warps);
  writer.integer("CLUSTER_BLOCKS", cluster);
  writer.integer("SHARED_BYTES", sharedBytes);
  writer.flag("APPENDS", hasAppends);
  writer.flag("SETTLED", hasAppends
                             ? appends->second.areFirstWrites
                             : context.areWeights(std::span(problem.kernel.inputs).subspan(1, 2)));
  writer.extent("KEY_WIDTH", hasAppends ? appends->second.keys.shape[2] : problem.depth);
  writer.extent("VALUE_WIDTH", hasAppends ? appends->second.values.shape[2] : problem.columns);
  if (hasAppends) {
    const auto &[keys, values, areFirstWrites] = appends->second;
    writer.operand("keyIndices", keys.inputs[1]);
    writer.operand("newKeys", keys.inputs[2]);
    writer.pointer("keys", keys.results[0]);
    writer.operand("valueIndices", values.inputs[1]);
    writer.operand("newValues", values.inputs[2]);
    writer.pointer("values", values.results[0]);
  }
  problem.write(writer, context, 4);
  parts.write(writer, context, problem.kernel);
  if (context.gpu().arch == 90)
    writer.include("hopper");
  writer.include("warp");
  writer.code(fmt::format("#undef CLUSTER\n#define CLUSTER {}\n",
                          cluster > 1 ? fmt::format("__cluster_dims__({}, 1, 1)", cluster) : ""));
  const int64_t blocks = problem.batch * problem.heads * cluster * parts.count();
  return parts.candidate(context, problem.kernel, fmt::format("decode in clusters of {}", cluster),
                         writer.finish("decode", blocks, 32 * warps, sharedBytes));
}

/// A cluster spares the merge a kernel of its own, but may leave much of the GPU idle.
Candidates decodeCandidates(Context &context, const Problem &problem) {
  constexpr int64_t largestCluster = 8;
  constexpr int64_t manyKeys = 1 << 14;
  const int64_t warps = problem.depth + problem.columns <= 128 ? 8 : 4;
  const int64_t steps = ceilDiv(problem.keys, 16 * warps);
  const int64_t wanted =
      std::max<int64_t>(1, context.gpu().multiprocessors / (problem.batch * problem.heads));
  const int64_t cluster = std::bit_floor<uint64_t>(std::min({wanted, steps, largestCluster}));
  Candidates candidates;
  if (context.gpu().arch == 90)
    candidates.push_back(decodeCandidate(context, problem, warps, cluster, {steps, 1}));
  if (candidates.empty() || (wanted > 2 * largestCluster && problem.keys >= manyKeys))
    candidates.push_back(decodeCandidate(context, problem, warps, 1, {steps, wanted}));
  return candidates;
}

cuda::Candidate plainCandidate(Context &context, const Problem &problem, KeyParts parts) {
  constexpr int64_t warps = 4;
  Writer writer(context);
  writer.integer("THREADS", 32 * warps);
  writer.integer("ALONG", problem.run());
  problem.write(writer, context, 1);
  parts.write(writer, context, problem.kernel);
  writer.include("plainquery");
  return parts.candidate(
      context, problem.kernel, "a warp a query",
      writer.finish("attention", ceilDiv(problem.rows() * parts.count(), warps), 32 * warps));
}

} // namespace

bool takesAttention(const cuda::Gpu &gpu, const std::vector<TensorType> &operands) {
  const int64_t depth = operands[0].shape[3];
  const int64_t columns = operands[2].shape[3];
  const DType type = operands[0].dtype;
  const bool onTensorCores = suitsLimbs(gpu, type, depth, columns) ||
                             ((type == DType::F16 || (type == DType::BF16 && gpu.arch >= 80)) &&
                              depth % 8 == 0 && columns % 8 == 0);
  // Matmuls would copy a cache into their own layout, and read it past its lengths.
  const bool readsCache =
      operands.back().dtype == DType::I32 && operands[0].shape[1] <= ir::Attention::fewQueries;
  return std::max(depth, columns) <= deepestHead &&
         (onTensorCores || !matmulsMayWin(gpu, operands) || readsCache);
}

bool prefersMatmuls(const cuda::Gpu &gpu, const ir::Attention &attention,
                    const std::vector<TensorType> &operands, bool usesTf32) {
  if (operands[0].dtype != DType::F32 || !matmulsMayWin(gpu, operands))
    return false;
  const int64_t length = std::min(operands[0].shape[1], operands[1].shape[1]);
  // Matmuls also compute the scores that a causal mask hides.
  return usesTf32
             ? length >= 256
             : gpu.arch == 90 && length >= 512 && (!attention.causal || operands[0].shape[3] > 64);
}

bool isDecoding(const Context &context, const Kernel &kernel) {
  // A deeper head would not fit a thread's registers.
  constexpr int64_t deepest = 128;
  const auto *attention = std::get_if<ir::Attention>(&kernel.anchor);
  if (attention == nullptr || !attention->hasLengths)
    return false;
  const Problem problem(context, kernel, *attention);
  return isHalf(problem.type) && context.hasTensorCoresFor(problem.type) &&
         problem.queries <= (attention->causal ? 1 : ir::Attention::fewQueries) &&
         std::max(problem.depth, problem.columns) <= deepest &&
         std::min(runOf(kernel.inputs[1].view), runOf(kernel.inputs[2].view)) >= 8;
}

Candidates attentionCandidates(Context &context, const Kernel &kernel,
                               const ir::Attention &attention) {
  const Problem problem(context, kernel, attention);
  if (isDecoding(context, kernel))
    return decodeCandidates(context, problem);
  Candidates candidates;
  const bool isChunked =
      std::min(problem.run(), runOf(kernel.inputs[2].view)) == chunkOf(problem.type);
  const bool onTensorCores = isHalf(problem.type) ? context.hasTensorCoresFor(problem.type)
                                                  : suitsLimbs(context.gpu(), problem.type,
                                                               problem.depth, problem.columns);
  if (context.inlined.contains(kernel.inputs[0].tensor))
    candidates = longAttentionCandidates(context, problem);
  else if (onTensorCores && isChunked && problem.keys >= 16)
    candidates = tensorCoreCandidates(context, problem);
  const int64_t steps = ceilDiv(problem.keys, 32);
  const KeyParts parts(steps, 16 * context.gpu().multiprocessors / problem.rows());
  if (candidates.empty() && parts.count() > 2)
    candidates.push_back(plainCandidate(context, problem, parts));
  candidates.push_back(plainCandidate(context, problem, {steps, 1}));
  return candidates;
}

} // namespace quadrel::compiler::gpu
