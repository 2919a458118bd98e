// Chooses tilings for kernels/mma.cuh.
#include "compiler/cuda/Product.hpp"
#include "compiler/cuda/Wgmma.hpp"

#include <fmt/core.h>

namespace quadrel::compiler::gpu {
namespace {

struct Plan {
  int64_t tileM, tileN, warpsM, warpsN, warpsK;
  int64_t stages = 2;
  double cycles = 0;

  int64_t threads() const { return 32 * warpsM * warpsN * warpsK; }
  int64_t stageBytes() const { return (tileM + tileN) * 128; }
  int64_t sharedBytes() const {
    return std::max(stages * stageBytes(), warpsK * tileM * (tileN + 8) * 4);
  }
};

constexpr std::array<Plan, 11> shapes{{{16, 16, 1, 1, 4},
                                       {16, 32, 1, 1, 4},
                                       {32, 32, 2, 1, 4},
                                       {32, 64, 1, 2, 4},
                                       {64, 16, 4, 1, 1},
                                       {64, 32, 2, 1, 4},
                                       {64, 64, 2, 2, 2},
                                       {128, 32, 4, 1, 1},
                                       {128, 64, 2, 2, 1},
                                       {128, 128, 2, 2, 1},
                                       {128, 256, 2, 4, 1}}};

/// Fills in the stages and a rough time, which only has to rank the plans.
Plan complete(Plan plan, const cuda::Gpu &gpu, const Product &product) {
  const int64_t steps = ceilDiv(product.k * sizeOf(product.type), 128);
  const int64_t rounds = ceilDiv(product.tiles(plan.tileM, plan.tileN), gpu.multiprocessors);
  // A lone block hides latency with a deep ring, and many blocks hide it for one another.
  const int64_t fitting =
      std::max<int64_t>(gpu.sharedBytes / 2 / plan.stageBytes(),
                        std::min<int64_t>(3, gpu.sharedBytes / plan.stageBytes()));
  plan.stages = std::max<int64_t>(2, std::min({steps + 1, fitting, int64_t{rounds == 1 ? 12 : 4}}));
  const double area = plan.tileM * plan.tileN;
  const double step = std::max({area / 16, plan.stageBytes() / 40.0, rounds == 1 ? 120.0 : 0.0});
  plan.cycles = rounds * ((steps * step) + (area * (plan.warpsK + 1) / 16));
  return plan;
}

/// The overload of `multiply` in kernels/warp.cuh for integers of 8 bits.
std::string multiplyIntegersFunction(const std::vector<DType> &encodings) {
  return fmt::format(R"(DEVICE void multiply(i32 (&sums)[4], const u32 (&x)[4], u32 w0, u32 w1) {{
  asm("mma.sync.aligned.m16n8k32.row.col.{}.s32 {{%0, %1, %2, %3}}, "
      "{{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(w0), "r"(w1));
}}
)",
                     productTypes(encodings[0], encodings[1]));
}

cuda::Candidate candidateOf(Context &context, const Product &product, const Plan &plan) {
  Writer writer(context);
  writer.integer("WARPS_M", plan.warpsM);
  writer.integer("WARPS_N", plan.warpsN);
  writer.integer("WARPS_K", plan.warpsK);
  writer.integer("STAGES", plan.stages);
  writer.flag("RHS_IS_WEIGHT", product.readsWeight(context));
  product.writeOperands(writer);
  product.writeTiles(writer, plan.tileM, plan.tileN, widthFor(context, *product.kernel, product.n));
  writer.include("warp");
  if (product.hasCodes())
    writer.code(multiplyIntegersFunction(product.kernel->encodings));
  return {
      fmt::format("mma {}x{} split {} stages {}", plan.tileM, plan.tileN, plan.warpsK, plan.stages),
      {writer.finish("mma", product.tiles(plan.tileM, plan.tileN), plan.threads(),
                     plan.sharedBytes())}};
}

} // namespace

Candidates mmaCandidates(Context &context, const Product &product, int64_t count) {
  if (product.hasFloatCodes())
    return {};
  std::vector<Plan> plans;
  for (const Plan &shape : shapes)
    if (const Plan plan = complete(shape, context.gpu(), product);
        plan.sharedBytes() <= context.gpu().sharedBytes)
      plans.push_back(plan);
  keepBest(plans, count);
  Candidates candidates;
  for (const Plan &plan : plans)
    candidates.push_back(candidateOf(context, product, plan));
  return candidates;
}

} // namespace quadrel::compiler::gpu
