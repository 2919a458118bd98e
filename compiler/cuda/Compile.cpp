#include "compiler/cuda/Compile.hpp"

#include "compiler/cuda/Anchors.hpp"
#include "compiler/cuda/Generate.hpp"
#include "compiler/cuda/PlanPreparation.hpp"
#include "compiler/cuda/Schedule.hpp"
#include "compiler/cuda/StreamWeights.hpp"
#include "compiler/cuda/shard/Place.hpp"
#include "compiler/graph/Frontend.hpp"

namespace quadrel::compiler {
namespace {

cuda::Program generatePlaced(gpu::Placed placed, const cuda::Gpu &gpu, const Options &options,
                             int64_t breadth, const Placement &placement) {
  const std::set<TensorId> tables = gpu::tablesOf(placed.program);
  cuda::Program program = gpu::generate(std::move(placed.program), gpu, options, breadth);
  program.arrangement = placed.arrangement;
  gpu::streamWeights(program, tables, placement);
  if (program.arrangement.hostBytes > 0)
    gpu::orderSteps(program);
  gpu::planPreparation(program);
  return program;
}

} // namespace

cuda::Program compileAllReduce(int64_t size, const cuda::Gpu &gpu, const Placement &placement) {
  return generatePlaced({gpu::allReduceOfRank(size, placement)}, gpu, {}, defaultBreadth,
                        placement);
}

cuda::Program compileForCuda(const ir::Module &module, const cuda::Gpu &gpu, const Options &options,
                             int64_t breadth, const Placement &placement) {
  const BackEndTraits traits{.takesComposite =
                                 [&](const ir::Op &op, const std::vector<TensorType> &operands) {
                                   return std::holds_alternative<ir::Attention>(op)
                                              ? gpu::takesAttention(gpu, operands)
                                              : std::holds_alternative<ir::Norm>(op) ||
                                                    std::holds_alternative<ir::Softmax>(op);
                                 },
                             // Merged products of unequal widths cannot be split by heads.
                             .mergesContractions = placement.shards == 1,
                             .readsWeights = true,
                             .mostUnrolledOps = 1 << 16};
  cuda::Program program = generatePlaced(
      gpu::place(lowerToKernels(module, options, traits), placement, gpu.memoryBytes), gpu, options,
      breadth, placement);
  if (options.emits(Phase::Cuda))
    options.emit(toString(program));
  return program;
}

} // namespace quadrel::compiler
