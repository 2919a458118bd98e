#include "compiler/cuda/Compile.hpp"

#include "compiler/cuda/Anchors.hpp"
#include "compiler/cuda/AttentionPlan.hpp"
#include "compiler/cuda/Generate.hpp"
#include "compiler/cuda/PlanPreparation.hpp"
#include "compiler/cuda/Prefetches.hpp"
#include "compiler/cuda/Schedule.hpp"
#include "compiler/cuda/StreamWeights.hpp"
#include "compiler/cuda/shard/Place.hpp"
#include "compiler/graph/Frontend.hpp"
#include "lib/support/Overloaded.hpp"

namespace quadrel::compiler {
namespace {

cuda::Program generatePlaced(gpu::Placed placed, const cuda::Gpu &gpu, const Options &options,
                             int64_t breadth, const Placement &placement, bool isTraining = false) {
  const std::set<TensorId> tables = gpu::tablesOf(placed.program);
  cuda::Program program =
      gpu::generate(std::move(placed.program), gpu, options, breadth, isTraining);
  program.arrangement = placed.arrangement;
  gpu::streamWeights(program, tables, placement);
  if (program.arrangement.hostBytes > 0)
    gpu::orderSteps(program);
  else
    gpu::planPrefetches(program);
  gpu::planPreparation(program);
  return program;
}

bool takesComposite(const cuda::Gpu &gpu, const Placement &placement, Precision precision,
                    const ir::Op &op, const std::vector<TensorType> &operands) {
  return std::visit(
      Overloaded{[&](const ir::Attention &attention) {
                   return gpu::takesAttention(gpu, operands) &&
                          !gpu::prefersMatmuls(gpu, attention, operands,
                                               precision == Precision::TF32);
                 },
                 [&](const ir::AttentionGradient &gradient) {
                   return gpu::takesAttentionGradient(gpu, gradient.forward, operands);
                 },
                 [&](const ir::Reduce &reduce) {
                   // Shards can combine only sums, and a variance has a kernel only down columns.
                   const bool keepsLastAxis =
                       operands[0].shape.back() > 1 && reduce.axes.back() + 1 < operands[0].rank();
                   return placement.shards == 1 &&
                          (reduce.combine == ir::Combine::LogSumExp || keepsLastAxis);
                 },
                 [](const auto &) { return true; }},
      op);
}

} // namespace

cuda::Program compileAllReduce(int64_t size, const cuda::Gpu &gpu, const Placement &placement) {
  return generatePlaced({gpu::allReduceOfRank(size, placement)}, gpu, {}, defaultBreadth,
                        placement);
}

cuda::Program compileForCuda(const ir::Module &module, const cuda::Gpu &gpu, const Options &options,
                             int64_t breadth, const Placement &placement) {
  const auto takes = [&](const ir::Op &op, const std::vector<TensorType> &operands) {
    return takesComposite(gpu, placement, options.precision, op, operands);
  };
  const BackEndTraits traits{.takesComposite = takes,
                             // Merged products of unequal widths cannot be split by heads.
                             .mergesContractions = placement.shards == 1,
                             .readsWeights = true,
                             // Ranks divide the trips of a loop over micro-batches.
                             .mostUnrolledOps =
                                 module.training && placement.ranks > 1 ? 0 : 1 << 16,
                             .mostGroupedRows = 128,
                             .multipliesI8 = gpu.arch >= 80,
                             .multipliesF8 = gpu.arch == 90,
                             .multipliesFnuz = false,
                             .convertsToF8 = gpu.arch == 90};
  KernelProgram kernels = lowerToKernels(module, options, traits);
  gpu::Placed placed = module.training ? gpu::placeTraining(std::move(kernels), *module.training,
                                                            placement, gpu.memoryBytes)
                                       : gpu::place(std::move(kernels), placement, gpu.memoryBytes);
  cuda::Program program = generatePlaced(std::move(placed), gpu, options, breadth, placement,
                                         module.training.has_value());
  if (options.emits(Phase::Cuda))
    options.emit(toString(program));
  return program;
}

} // namespace quadrel::compiler
