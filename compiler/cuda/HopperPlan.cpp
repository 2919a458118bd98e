#include "compiler/cuda/HopperPlan.hpp"

#include "compiler/cuda/FoldNorms.hpp"
#include "compiler/cuda/training/RolledEpilogue.hpp"

namespace quadrel::compiler::gpu {
namespace {

constexpr int64_t barrierBytes = 512;
constexpr int64_t mostStages = 16;
/// What the driver keeps of shared memory for each block.
constexpr int64_t reservedBytes = 1024;

/// A quarter of a multiprocessor has 512 registers for each lane, shared among its warps.
int64_t evenShare(const HopperPlan &plan) {
  const int64_t warps = ((4 * plan.consumers()) + 1) * plan.residents;
  return std::min<int64_t>(248, 512 / ceilDiv(warps, 4) / 8 * 8);
}

/// A step of kernels/bf16x6.cuh, as timed on an H200. A warpgroup that has the tensor cores to
/// itself leaves them idle for longer.
double emulatedStepCycles(const HopperPlan &plan, bool sharesMultiprocessor) {
  const bool isAlone = plan.groups == 1 && !sharesMultiprocessor;
  return plan.groups * (((isAlone ? 9 : 6) * plan.tileN) + (plan.groups == 1 ? 330 : 295));
}

/// The constants are a fit to a thousand timings on an H100.
double estimateCycles(const HopperPlan &plan, const Context &context, const Product &product) {
  const cuda::Gpu &gpu = context.gpu();
  const int64_t pieces = product.tiles(plan.tileM, plan.tileN) * plan.splits;
  // Large clusters leave some multiprocessors out, which only long steps notice. So may blocks that
  // keep to their columns.
  const int64_t rounds = ceilDiv(
      pieces, pieces > plan.blocks
                  ? ceilDiv(plan.blocks, plan.residents)
                  : gpu.multiprocessors * (plan.isEmulated && plan.splits > 2 ? 10 : 11) / 11);
  const double steps = ceilDiv(stepsOf(context, product), plan.splits);
  const double area = plan.tileM * plan.tileN;

  // A narrow tile waits for shared memory, not for the tensor cores.
  const double multiplying = plan.isEmulated
                                 ? emulatedStepCycles(plan, plan.residents == 2 && rounds > 1)
                                 : (plan.promotes && plan.groups == 1 ? 1.8 : 1.2) * plan.tileM /
                                       64 * std::max(2 * plan.tileN, 64 + plan.tileN);
  const double prefetched =
      pieces <= gpu.multiprocessors * plan.residents ? std::min(1.0, plan.stages / steps) : 0;
  const double loading = 2.55 * (std::min(plan.tileM, product.m) +
                                 (plan.tileN * (plan.paired ? 0.74 : 1) * (1 - prefetched)));
  const double loop =
      steps * (std::max(multiplying, loading) + (0.07 * std::min(multiplying, loading)));
  const double computing =
      (plan.splits == 1 ? 0.2 * area / plan.groups : 80 + (area * (0.18 + (0.66 / plan.splits)))) *
      (plan.tileN % 32 == 0 ? 1 : 1.4) * product.epilogueCost;
  const double finishing = std::max(computing, streamingCycles(context, product, plan));

  const double hidden = plan.teams == 2 ? 0.95 : plan.residents == 2 ? 0.8 : 0;
  const double work =
      (rounds * (loop + finishing)) - ((rounds - 1) * hidden * std::min(loop, finishing));
  const double starting = (plan.residents == 1 ? 740 : 0) + (plan.paired ? 180 : 0) +
                          (plan.splits > 2 ? 17.0 * pieces / plan.residents : 0);
  return starting + (work * (plan.residents == 2 && rounds > 1 ? 1.12 : 1));
}

/// Fills in the rest of a plan, unless it is unfit or pointless.
std::optional<HopperPlan> complete(HopperPlan plan, const Context &context,
                                   const Product &product) {
  const cuda::Gpu &gpu = context.gpu();
  const int64_t tiles = product.tiles(plan.tileM, plan.tileN);
  const int64_t slots = gpu.multiprocessors * plan.residents;
  const int64_t steps = stepsOf(context, product);
  if (plan.registers() < plan.sums() + 40 || (plan.teams == 2 && tiles <= slots))
    return std::nullopt;
  // One team at a time would leave the tensor cores idle while it promotes.
  if (plan.promotes && plan.teams == 2)
    return std::nullopt;
  if ((product.readMoments != nullptr || product.writtenMoments != nullptr) &&
      plan.tileN % (product.sides() * momentColumns) != 0)
    return std::nullopt;
  if (product.gate != nullptr && (plan.splits > 1 || plan.tileN % 32 != 0))
    return std::nullopt;
  // Emulation holds a step's products and two steps' limbs beside the sums.
  plan.isEmulated = product.isEmulated;
  if (plan.isEmulated &&
      (plan.paired || plan.tileM != 64 * plan.groups || plan.tileN > 128 ||
       plan.consumers() * plan.residents > 2 || plan.registers() < (2 * plan.sums()) + 72))
    return std::nullopt;
  // A turned operand comes in whole panels, and a product of two has parts rather than splits.
  if (product.rhsIsTurned &&
      (plan.tileN % (plan.paired ? 128 : 64) != 0 || (product.lhsIsTurned && plan.splits > 1) ||
       (product.gradient != nullptr && plan.paired)))
    return std::nullopt;
  if (plan.splits > 1 && (tiles * plan.splits > slots || steps < 2 * plan.splits))
    return std::nullopt;
  if (plan.paired && (plan.splits > 1 || tiles <= gpu.multiprocessors / 2 || slots % 2 != 0 ||
                      ceilDiv(product.m, plan.tileM) % 2 != 0 || plan.tileN < 128 || steps < 6))
    return std::nullopt;
  // Training tries too few plans to find out that a pair gains nothing in one round, or that large
  // clusters, which cannot use every multiprocessor, take two.
  if (context.isTraining && ((plan.paired && tiles <= gpu.multiprocessors) ||
                             (plan.splits > 2 && 11 * tiles * plan.splits > 10 * slots)))
    return std::nullopt;
  if (product.kernel->summedResults > 0 && !canRoll(context, product, plan))
    return std::nullopt;
  // A block that sums columns finds the same ones in each round.
  const int64_t across = product.kernel->summedResults > 0
                             ? ceilDiv(product.n, plan.tileN) * (plan.paired ? 2 : 1)
                             : 1;
  if (across > slots)
    return std::nullopt;
  plan.blocks = std::min(tiles, slots / across * across) * plan.splits;
  const int64_t work = ceilDiv(steps, plan.splits) * ceilDiv(tiles * plan.splits, plan.blocks);
  const int64_t room = ((gpu.sharedBytes + reservedBytes) / plan.residents) - reservedBytes;
  const int64_t fitting = (room - plan.sharedBytes()) / ((plan.tileM + plan.tileN) * 128);
  plan.stages = std::min({work, fitting, mostStages});
  if (plan.stages < std::min<int64_t>(work, 3))
    return std::nullopt;
  // The sums that a block sends wait in its ring.
  if (plan.splits > 1 && plan.stagingBytes() > plan.stages * (plan.tileM + plan.tileN) * 128)
    return std::nullopt;
  plan.cycles = estimateCycles(plan, context, product);
  return plan;
}

} // namespace

bool HopperPlan::tradesRegisters() const {
  return isEmulated || (residents == 1 && consumers() > 1 && evenShare(*this) < sums() + 96);
}

int64_t HopperPlan::registers() const {
  if (isEmulated)
    return residents == 1 ? 208 : 152;
  if (!tradesRegisters())
    return evenShare(*this);
  return consumers() == 2 ? 232 : 160;
}

int64_t HopperPlan::stagingBytes() const {
  return 4 * (splits > 1 ? tileM * tileN : consumers() * 4 * 8 * 72);
}

int64_t HopperPlan::sharedBytes() const {
  return (stages * (tileM + tileN) * 128) + limbBytes() + stagingBytes() + barrierBytes;
}

int64_t stepsOf(const Context &context, const Product &product) {
  return (product.taps * ceilDiv(product.depth * sizeOf(product.type), 128)) +
         (product.addend != nullptr ? stepsOf(context, Product(context, *product.addend)) : 0);
}

std::vector<HopperPlan> planForHopper(const Context &context, const Product &product,
                                      int64_t count) {
  struct Crew {
    int64_t tileM, groups, teams;
  };
  constexpr std::array<Crew, 7> crews{
      {{64, 1, 1}, {128, 1, 1}, {128, 2, 1}, {192, 3, 1}, {256, 2, 1}, {64, 1, 2}, {128, 1, 2}}};
  constexpr std::array<std::pair<int64_t, bool>, 5> clusters{
      {{1, false}, {1, true}, {2, false}, {4, false}, {8, false}}};
  std::vector<HopperPlan> plans;
  for (const Crew &crew : crews)
    for (const int64_t tileN : {16, 32, 48, 64, 96, 128, 192, 256})
      for (const auto &[splits, paired] : clusters) {
        HopperPlan plan{crew.tileM, tileN, crew.groups, crew.teams,
                        splits,     2,     paired,      product.hasFloatCodes()};
        const std::optional<HopperPlan> shared = complete(plan, context, product);
        plan.residents = 1;
        const std::optional<HopperPlan> alone = complete(plan, context, product);
        if (shared)
          plans.push_back(*shared);
        if (alone && (!shared || alone->stages > shared->stages))
          plans.push_back(*alone);
      }
  if (context.isTraining && !plans.empty())
    std::erase_if(plans, [splits = std::ranges::min(plans, {}, &HopperPlan::cycles).splits](
                             const HopperPlan &plan) { return plan.splits != splits; });
  keepBest(plans, count);
  return plans;
}

} // namespace quadrel::compiler::gpu
