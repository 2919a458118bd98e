// What the plans of a step of training need to know of chips, and the schemes that carry them out.
#include "compiler/kernel/Steps.hpp"
#include "compiler/tile/system/Schemes.hpp"

#include <utility>

namespace quadrel::compiler {
namespace {

/// Estimates of the shares of a tile that go to a step's code, to the plans of ops, and to
/// transfers to and from Streaming Memory.
constexpr double codeShare = 0.18;
constexpr double plansShare = 0.08;
constexpr double inFlightShare = 0.03;
/// Temporaries always get this much.
constexpr double leastHeldShare = 0.12;
/// The least share for the plan of an op, at first and at last. With less, ops take so many serial
/// steps that their code grows by more than is saved.
constexpr double leastFirstPlanShare = 0.1;
constexpr double leastPlanShare = 0.05;

/// A task that the kernel program did not have goes with the task that reads its result, or else
/// with the one before it.
Axes stagesOfTasks(const TaskGraph &graph, const TensorStages &stages) {
  TensorStages wanted;
  Axes stageOf(graph.tasks.size(), -1);
  for (size_t index = graph.tasks.size(); index-- > 0;) {
    const Task &task = graph.tasks[index];
    if (task.isMarker())
      continue;
    const TensorId own = task.results.empty() ? task.subject : task.results.front();
    for (const TensorStages *known : {&stages, &std::as_const(wanted)})
      if (stageOf[index] < 0 && known->contains(own))
        stageOf[index] = known->at(own);
    if (stageOf[index] < 0)
      continue;
    for (const TensorId read : task.reads)
      wanted[read] = stageOf[index];
    if (task.kind == Task::Kind::Select)
      wanted[task.subject] = stageOf[index];
  }
  for (size_t index = 0; index < stageOf.size(); ++index)
    if (stageOf[index] < 0)
      stageOf[index] = index > 0 ? stageOf[index - 1] : 0;
  return stageOf;
}

/// If it streams, the temporaries get the room that they need, as far as that leaves room for what
/// the loop reads.
Budget budgetOf(const StageLoad &load, bool streams, const Target &target) {
  const int64_t tiles = streams ? computeTiles(target) : target.tiles;
  const int64_t working = load.workingBytes / tiles;
  const int64_t looped = load.loopBytes / tiles;
  const int64_t taken = working + looped + (streams ? 0 : load.idleBytes / tiles);
  const double free =
      1 - codeShare - (static_cast<double>(taken) / static_cast<double>(target.tileBytes));
  Budget budget{.streams = streams,
                .policy = {std::max(free * 0.45, leastFirstPlanShare), memoryPolicies[1].pinSlack},
                .isTraining = true};
  if (!streams)
    return budget;
  const int64_t room = shareOf(target.tileBytes, 1 - codeShare - plansShare - inFlightShare);
  budget.working = std::max(std::min(shareOf(working, 1.2), room - looped),
                            shareOf(target.tileBytes, leastHeldShare));
  // If the temporaries are thought to fit, padding must not make them spill.
  budget.held = taken <= room ? std::max(budget.working, 3 * working) : budget.working;
  budget.slice = shareOf(budget.working, 0.7);
  budget.inFlight = shareOf(target.tileBytes, inFlightShare);
  budget.looped = std::min(shareOf(looped, 1.02), room - budget.working);
  budget.resident = budget.looped + ((room - budget.working - budget.looped) / 2);
  return budget;
}

} // namespace

// What costs least goes first: parameters that are read once in a step, then the room of the plans
// of ops, then the largest of what a loop reads. Activations go last, since each that spills takes
// code.
std::optional<Budget> Budget::leanerStage(int64_t weightBytes, int64_t excess,
                                          int64_t tileBytes) const {
  constexpr int mostTries = 7;
  Budget next = *this;
  // About what halving the room of plans would save, and what dropping the parameters would.
  const int64_t ofPlans =
      policy.memoryShare > leastPlanShare ? shareOf(tileBytes, policy.memoryShare / 2) : 0;
  const int64_t ofParameters = resident > looped ? weightBytes : 0;
  if (++next.leanerSteps == mostTries || (!streams && ofPlans < excess))
    return std::nullopt;
  next.resident = looped;
  int64_t cut = excess + (excess / 8) + (slice / 64) - ofParameters;
  if (cut <= 0)
    return next;
  if (ofPlans >= cut - (slice / 16) && ofPlans > 0) {
    // Smaller plans take more code, so a near miss gives up only a quarter of their room.
    const double kept = cut * 2 <= ofPlans ? 0.75 : 0.5;
    next.policy.memoryShare = std::max(policy.memoryShare * kept, leastPlanShare);
    return next;
  }
  next.policy.memoryShare = std::min(policy.memoryShare, leastFirstPlanShare);
  const int64_t dropped = std::min(cut + (cut / 4), looped);
  next.looped = next.resident = looped - dropped;
  if (dropped >= cut)
    return next;
  next.held = next.working = std::max(working - (cut - dropped), shareOf(working, 0.6));
  next.slice = std::min(slice, shareOf(next.working, 0.7));
  return next;
}

TrainingCosts trainingCostsOf(Planner &planner, DType partials, bool mayStream) {
  const Target &target = planner.target();
  const auto cyclesOf = [&planner, partials](const KernelProgram &program, const Kernel &kernel) {
    const Surroundings around{planner.target(), partials,
                              [&](TensorId tensor) { return program.tensors[tensor].type.dtype; },
                              reshapeForPricing};
    // A scatter into what the loop carries costs about what it writes.
    if (isPlainScatter(kernel))
      return planner.roughCycles(describe(
          copyKernel(kernel.inputs[2], kernel.anchorType, kernel.results.front()), around));
    return planner.roughCycles(describe(kernel, around));
  };
  return {.cyclesOf = cyclesOf,
          .linkCycles = target.clockHz / target.linkBytesPerSecond,
          .overflowCycles = overflowCyclesOf(target, target.devices, mayStream),
          .roomBytes = shareOf(target.tileBytes * target.tiles, 1 - codeShare - plansShare),
          .partials = partials};
}

Scheme schemeOf(const TrainingPlan &plan, const TaskGraph &graph, Spreading::Streaming streaming,
                const Target &target) {
  const bool streams = streaming != Spreading::Streaming::Off;
  Scheme scheme{.graph = &graph, .isTraining = true};
  scheme.sharding = {.stages = plan.stages(), .replicas = plan.replicas};
  scheme.divisions.resize(graph.tasks.size());
  scheme.staging.stageOf = stagesOfTasks(graph, plan.stageOf);
  std::vector<Budget> budgets;
  for (const StageLoad &load : plan.loads) {
    scheme.staging.weightBytes.push_back(load.idleBytes + load.loopBytes);
    Budget &own = budgets.emplace_back(budgetOf(load, streams, target));
    if (streaming == Spreading::Streaming::All)
      own.resident = own.looped = 0;
  }
  scheme.budget = std::ranges::min(budgets, {}, &Budget::slice);
  scheme.budget.stages = std::move(budgets);
  return scheme;
}

} // namespace quadrel::compiler
