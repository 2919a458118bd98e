#include "compiler/training/TrainingPlans.hpp"

#include "compiler/training/Accumulation.hpp"
#include "compiler/training/Editing.hpp"
#include "compiler/training/MicroBatches.hpp"
#include "compiler/training/Partition.hpp"
#include "compiler/training/Pipeline.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Interrupt.hpp"

#include <algorithm>
#include <numeric>

namespace quadrel::compiler {
namespace {

using Recompute = ir::TrainingStep::Recompute;
using Shard = Spreading::Shard;

/// A longer pipeline is not tried unless it is asked for.
constexpr int64_t mostStages = 64;

class TrainingPlanner {
public:
  TrainingPlanner(KernelProgram program, const ir::TrainingStep &training,
                  const TrainingCosts &costs)
      : program_(std::move(program)), training_(training), costs_(costs) {
    const Sweeps sweeps(program_, training_);
    hasLoop_ = sweeps.loop != nullptr;
    if (hasLoop_ && costs.partials == DType::F16)
      narrowSums(program_, *sweeps.loop);
    units_ = hasLoop_ ? sweeps.loop->assumedTrips : samplesOf(program_);
    sums_ = hasLoop_ ? sweeps.loop->carried.size() - firstSum : 0;
    forwardSteps_ = std::max<int64_t>(static_cast<int64_t>(sweeps.firstBackward), 1);
  }

  std::vector<TrainingPlan> run(Shard shard, int64_t devices) && {
    checkRequest(devices);
    int64_t mostChips = 0;
    for (const int64_t stages : stagesToTry(shard, devices)) {
      const int64_t replicas = replicasFor(shard == Shard::Pipeline ? 1 : devices / stages);
      const size_t before = plans_.size();
      addPlans(replicas, stages);
      const auto quickest = std::ranges::min_element(plans_, {}, &TrainingPlan::cycles);
      // More stages on no more chips only add to the bubbles, once they have stopped helping.
      if (quickest - plans_.begin() < static_cast<int64_t>(before) &&
          quickest->overflowBytes == 0 && mostChips == devices)
        break;
      mostChips = std::max(mostChips, replicas * stages);
    }
    return std::move(plans_);
  }

private:
  void checkRequest(int64_t devices) const {
    const int64_t replicas = std::max<int64_t>(training_.replicas, 1);
    const int64_t stages = std::max<int64_t>(training_.stages, 1);
    if (replicas > devices / stages)
      fail("replicas={} and stages={} take a device for each stage of each replica, and there are "
           "{} devices",
           replicas, stages, devices);
    if (units_ % replicas != 0)
      fail("replicas={} must divide the step's {} {}", replicas, units_,
           hasLoop_ ? "micro-batches" : "samples");
    if (stages > forwardSteps_)
      fail("stages={} is more than the {} ops of the forward pass", stages, forwardSteps_);
  }

  Axes stagesToTry(Shard shard, int64_t devices) const {
    const int64_t room = devices / std::max<int64_t>(training_.replicas, 1);
    if (training_.stages > 0)
      return {training_.stages};
    if (shard == Shard::Pipeline)
      return {std::min(room, forwardSteps_)};
    Axes counts{1};
    for (int64_t count = 2;
         shard == Shard::Auto && count <= std::min({room, forwardSteps_, mostStages}); ++count)
      if (room % count == 0)
        counts.push_back(count);
    return counts;
  }

  int64_t replicasFor(int64_t most) const {
    while (units_ % most != 0)
      --most;
    return training_.replicas > 0 ? training_.replicas : most;
  }

  /// The shares of the saved activations that are worth making again, from the least.
  std::vector<double> recomputedShares(int64_t stages) const {
    if (training_.recompute != Recompute::Auto)
      return {training_.recompute == Recompute::All ? 1.0 : 0.0};
    // The last stage of a pipeline keeps nothing from one trip to the next.
    if (stages > 1)
      return {0, 1 - (1 / static_cast<double>(stages)), 1};
    return {0, 0.5, 0.75, 1};
  }

  void addPlans(int64_t replicas, int64_t stages) {
    TrainingPlan replica{.program = program_, .replicas = replicas};
    tile::Training &description = replica.description;
    description.microBatches = hasLoop_ ? units_ / replicas : 1;
    description.periods.resize(program_.inputs.size());
    for (const Port &port : program_.inputs)
      description.inputs.push_back(port.type);
    if (replicas > 1) {
      Partitioned parts = partition(program_, training_, replicas);
      replica.program = std::move(parts.frame);
      replica.program.main.steps = expandCollectives(std::move(parts.steps), replicas,
                                                     costs_.roomBytes / 24, replica.program);
      removeDeadCode(replica.program);
      description.periods = std::move(parts.periods);
    }
    // The estimates may be wrong, so one plan is kept beyond the first that is thought to fit.
    bool hasFitted = false;
    for (const double share : recomputedShares(stages)) {
      if (hasFitted && share < 1)
        continue;
      hasFitted |= plans_.emplace_back(staged(replica, stages, share)).overflowBytes == 0;
    }
  }

  TrainingPlan staged(TrainingPlan plan, int64_t stages, double share) const {
    checkInterrupt();
    KernelProgram &program = plan.program;
    const Sweeps sweeps(program, training_);
    std::set<size_t> segments;
    if (share > 0)
      segments = chooseSegments(program, sweeps, share, stages > 1 && hasLoop_ ? 2 : 1);
    if (stages > 1)
      plan.stageOf = assignStages(program, sweeps, stages, costs_, segments);
    recompute(program, sweeps, segments, plan.stageOf);
    plan.description.recomputes = !segments.empty();
    if (stages > 1 && hasLoop_ && plan.description.microBatches > 1) {
      Sweeps after(program, training_);
      after.firstBackward = sweeps.firstBackward;
      plan.description.idleTrips = interleave(program, after, stages, plan.stageOf);
    }
    removeDeadCode(program);
    if (stages > 1)
      completeStages(program, plan.stageOf);
    plan.loads = loadsOf(program, training_, plan.stageOf, stages, sums_, costs_);
    price(plan);
    return plan;
  }

  /// What does not fit goes off the device and comes back: first what the loop does not read.
  void price(TrainingPlan &plan) const {
    const bool overlaps = plan.description.idleTrips > 0;
    double trip = 0;
    double once = 0;
    for (const StageLoad &load : plan.loads) {
      const int64_t overflow = std::max<int64_t>(
          load.idleBytes + load.loopBytes + load.workingBytes - costs_.roomBytes, 0);
      const auto streaming = [&](int64_t bytes) {
        return 2 * costs_.overflowCycles * static_cast<double>(bytes);
      };
      const int64_t idle = hasLoop_ ? std::min(overflow, load.idleBytes) : overflow;
      const double ownTrip = load.tripCycles + streaming(overflow - idle);
      const double ownOnce = load.onceCycles + streaming(idle);
      trip = overlaps ? std::max(trip, ownTrip) : trip + ownTrip;
      once = hasLoop_ ? std::max(once, ownOnce) : once + ownOnce;
      plan.overflowBytes = std::max(plan.overflowBytes, overflow);
      plan.description.memory.push_back(load.memory);
    }
    plan.cycles =
        once +
        (trip * static_cast<double>(plan.description.microBatches + plan.description.idleTrips));
  }

  KernelProgram program_;
  const ir::TrainingStep &training_;
  const TrainingCosts &costs_;
  bool hasLoop_ = false;
  /// What the replicas divide: the micro-batches, or else the samples.
  int64_t units_ = 1;
  size_t sums_ = 0;
  int64_t forwardSteps_ = 1;
  std::vector<TrainingPlan> plans_;
};

/// For a step with no micro-batches: into how many its batch might be cut, so that it fits or keeps
/// a pipeline busy. None if there is no need.
Axes microBatchesToTry(KernelProgram &program, const ir::TrainingStep &training, Shard shard,
                       int64_t devices, int64_t roomBytes) {
  const int64_t samples = samplesOf(program);
  const StageLoad load = loadsOf(program, training, {}, 1, 0, TrainingCosts::untimed()).front();
  const int64_t stages =
      training.stages > 0 ? training.stages : (shard == Shard::Pipeline ? devices : 1);
  const int64_t replicas =
      training.replicas > 0 ? training.replicas : std::gcd(samples, devices / stages);
  const tile::Training::Memory &memory = load.memory;
  const bool fits =
      memory.weights + memory.gradients + (memory.activations / replicas) <= roomBytes;
  if (replicas == 0 || samples % replicas != 0 || (stages == 1 && fits))
    return {};
  // Recomputation and stages keep only a part of the activations on a device, so it is worth trying
  // micro-batches whose activations would fill it several times. Four for each stage fill a
  // pipeline.
  Axes counts;
  const int64_t own = samples / replicas;
  for (const int64_t tenths : {80, 20, 4}) {
    const int64_t least =
        std::max(ceilDiv(memory.activations / replicas, (roomBytes / 10 * tenths) + 1),
                 stages > 1 ? 4 * stages : 2);
    int64_t count = std::min(least, own);
    while (own % count != 0)
      ++count;
    if (count * replicas > 1 && (counts.empty() || counts.back() != count * replicas))
      counts.push_back(count * replicas);
  }
  return counts;
}

} // namespace

std::vector<TrainingPlan> trainingPlansOf(KernelProgram program, const ir::TrainingStep &training,
                                          Spreading::Shard shard, int64_t devices,
                                          const TrainingCosts &costs) {
  std::vector<TrainingPlan> plans;
  ir::TrainingStep looped = training;
  looped.accumulation = "micro-batches";
  const Axes counts = accumulationOf(program, training) == nullptr
                          ? microBatchesToTry(program, training, shard, devices, costs.roomBytes)
                          : Axes();
  for (const int64_t count : counts)
    if (std::optional<KernelProgram> inParts = inMicroBatches(program, looped, count))
      std::ranges::move(TrainingPlanner(std::move(*inParts), looped, costs).run(shard, devices),
                        std::back_inserter(plans));
  if (plans.empty())
    plans = TrainingPlanner(std::move(program), training, costs).run(shard, devices);
  std::ranges::stable_sort(plans, {}, &TrainingPlan::cycles);
  return plans;
}

} // namespace quadrel::compiler
