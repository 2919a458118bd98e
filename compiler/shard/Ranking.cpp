#include "compiler/shard/Ranking.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Interrupt.hpp"
#include "lib/support/NodePattern.hpp"

#include <numeric>
#include <utility>

namespace quadrel::compiler {
namespace {

Axes pinnedStages(const Workload &graph, const Spreading &spreading, int64_t devices) {
  std::vector<bool> used(spreading.pins.size());
  Axes stageOf;
  int64_t stage = 0;
  for (const TaskView &task : graph.tasks) {
    for (size_t i = 0; i < spreading.pins.size(); ++i)
      if (std::ranges::any_of(task.sources, [&pin = spreading.pins[i]](const std::string &node) {
            return picksNode(pin.pattern, node);
          })) {
        stage = spreading.pins[i].chip;
        used[i] = true;
      }
    stageOf.push_back(stage);
  }
  for (size_t i = 0; i < used.size(); ++i) {
    const auto &[pattern, chip] = spreading.pins[i];
    if (chip >= devices)
      fail("'{}' is pinned to device {}, and the devices are 0 to {}", pattern, chip, devices - 1);
    if (!used[i])
      fail("'{}' is pinned, and matches no node that does work when the model runs", pattern);
  }
  return stageOf;
}

/// The numbers of devices worth trying for one kind of division: every small one, then the powers
/// of two and those halfway between, and the divisors of `most`.
Axes countsUpTo(int64_t most) {
  Axes counts;
  for (int64_t count = 1; count <= most; ++count)
    if (count <= 8 || most % count == 0 || count / (count & -count) <= 3)
      counts.push_back(count);
  return counts;
}

bool areAlike(const ShardPlan &a, const ShardPlan &b) {
  const auto numbers = [](const Sharding &each) {
    return std::tie(each.stages, each.ways, each.shares, each.microBatches);
  };
  return numbers(a.sharding) == numbers(b.sharding) && a.staging.stageOf == b.staging.stageOf &&
         std::ranges::equal(a.divisions, b.divisions, {}, &Division::axis, &Division::axis);
}

bool isRoomy(const ShardPlan &plan) { return plan.weightShare + (2 * plan.activeShare) < 0.95; }

} // namespace

Sharder::Sharder(const Workload &graph, const Spreading &spreading, int64_t devices,
                 const DeviceCosts &costs)
    : graph_(graph), spreading_(spreading), devices_(devices), costs_(costs),
      batch_(findBatch(graph)) {}

std::vector<ShardPlan> Sharder::plans(bool mayTakeTurns) {
  using enum Spreading::Shard;
  std::vector<ShardPlan> plans;
  if (!spreading_.pins.empty() || spreading_.shard == Pipeline) {
    addPipelines({.stages = devices_}, mayTakeTurns, plans);
  } else if (spreading_.shard == Tensor) {
    addPipelines({.ways = devices_}, mayTakeTurns, plans);
  } else if (spreading_.shard == Data) {
    // Where there is no batch to divide, the devices divide the rows of each op.
    if (batch_.size > 1 || spreading_.forThroughput)
      addPipelines({.shares = std::min(devices_, batch_.size)}, mayTakeTurns, plans);
    else
      plans.push_back(plan({.ways = devices_}, false));
  } else {
    addMixes(mayTakeTurns, plans);
  }
  return plans;
}

// They include the plans of each kind that can be asked for, and those for fewer devices.
void Sharder::addMixes(bool mayTakeTurns, std::vector<ShardPlan> &plans) {
  for (const int64_t ways : countsUpTo(devices_)) {
    const size_t first = plans.size();
    addStages(ways, mayTakeTurns, plans);
    // Every way would hold all the weights.
    if (ways > 1 && (ways == devices_ || plans.front().weightShare < 1))
      plans.push_back(plan({.ways = ways, .shares = sharesFor(devices_ / ways)}, false));
    for (size_t next = plans.size(); next-- > first;)
      if (std::any_of(&plans[first], &plans[next],
                      [&](const ShardPlan &other) { return areAlike(other, plans[next]); }))
        plans.erase(plans.begin() + static_cast<int64_t>(next));
  }
}

int64_t Sharder::sharesFor(int64_t most) const {
  return ceilDiv(batch_.size, ceilDiv(batch_.size, most));
}

void Sharder::addStages(int64_t ways, bool mayTakeTurns, std::vector<ShardPlan> &plans) {
  const bool streams = costs_.traits().streams;
  const size_t first = plans.size();
  const int64_t most = devices_ / ways;
  for (const int64_t stages : countsUpTo(most)) {
    if (stages > 1 && stages < most && !streams &&
        plans[first].weightShare > static_cast<double>(stages))
      continue;
    const size_t own = plans.size();
    const int64_t shares = sharesFor(most / stages);
    addPipelines({stages, ways, shares}, mayTakeTurns, plans);
    // Shares that stream do so side by side, each with a part of the bandwidth.
    if (shares > 1 && (spreading_.forThroughput || streams))
      addPipelines({stages, ways}, mayTakeTurns, plans);
    // With room to spare and nothing to overlap, another stage only adds a hand-over.
    const bool overlaps = spreading_.forThroughput || batch_.size > 1;
    if (stages >= std::ssize(graph_.tasks) ||
        (!overlaps && plans[own].weightShare + (2 * plans[own].activeShare) < 0.5))
      break;
  }
}

/// Where the weights fit and a whole batch does not, taking it in parts is better than spilling.
void Sharder::addTurns(Sharding sharding, int64_t samples, std::vector<ShardPlan> &plans) {
  constexpr int64_t mostParts = 1024;
  int kept = 0;
  for (int64_t parts = 2; kept < 2 && parts <= std::min(samples, mostParts); parts *= 2) {
    sharding.microBatches = parts;
    if (ShardPlan inParts = plan(sharding); isRoomy(inParts)) {
      plans.push_back(std::move(inParts));
      ++kept;
    }
  }
}

void Sharder::addPipelines(Sharding sharding, bool mayTakeTurns, std::vector<ShardPlan> &plans) {
  const ShardPlan &whole = plans.emplace_back(plan(sharding));
  // Weights that stream would do so again for each micro-batch.
  if (costs_.traits().streams || !spreading_.pins.empty() || !batch_.allowsMicroBatches)
    return;
  const int64_t samples = batch_.size / sharding.shares;
  // Variables count among the weights, but shrink with the batch.
  const auto isVariable = [&](const auto &entry) { return graph_.tensors[entry.first].isVariable; };
  const bool mayFit =
      whole.weightShare < 1 || std::ranges::any_of(batch_.parameterAxes, isVariable);
  if (mayTakeTurns && sharding.stages == 1 && mayFit && !isRoomy(whole))
    addTurns(sharding, samples, plans);
  if (sharding.stages > 1 && samples > 1)
    for (const int64_t factor : {1, 4}) {
      const int64_t count = std::min(samples, sharding.stages * factor);
      if (std::exchange(sharding.microBatches, count) != count)
        plans.push_back(plan(sharding));
    }
}

const std::vector<DividedTask> &Sharder::divided(int64_t samples, int64_t ways,
                                                 bool splitsWeights) {
  const auto [entry, isNew] = divisions_.try_emplace({samples, ways, splitsWeights});
  if (isNew)
    entry->second = divide(graph_, batch_, samples, ways, splitsWeights, costs_);
  return entry->second;
}

ShardPlan Sharder::plan(const Sharding &sharding, bool splitsWeights) {
  checkInterrupt();
  const auto &tasks = divided(ceilDiv(batch_.size, sharding.shares * sharding.microBatches),
                              sharding.ways, splitsWeights);
  int64_t active = 0;
  int64_t weights = 0;
  for (const DividedTask &task : tasks) {
    active = std::max({active, task.activeBytes, task.earlierBytes});
    weights += task.weightBytes;
  }
  StageLimits limits = costs_.stageLimits(sharding, active);
  // Stages that only take turns gain nothing from equal times. So they keep their weights even, as
  // far as that matters: a full device has slower plans, and may not fit at all.
  StageLimits evenly = limits;
  if (!costs_.traits().streams && !spreading_.forThroughput && sharding.microBatches == 1)
    evenly.weightBytes =
        std::clamp(weights / sharding.stages, limits.weightBytes * 2 / 3, limits.weightBytes);
  Axes stageOf = spreading_.pins.empty() ? balanceStages(tasks, sharding.stages, evenly)
                                         : pinnedStages(graph_, spreading_, devices_);
  // What overflows costs no time on a device that does not stream. It shows in the fullness.
  const bool streams = costs_.traits().streams;
  if (!streams)
    limits.overflowCycles = 0;
  ShardPlan plan{batch_, sharding, {}, priceStages(tasks, std::move(stageOf), limits)};
  for (const DividedTask &task : tasks)
    plan.divisions.push_back(task.division);
  plan.sharding.stages = std::ssize(plan.staging.cycles);
  if (spreading_.forThroughput)
    plan.sharding.replicas = devices_ / plan.sharding.chips();

  const auto usable = static_cast<double>(costs_.usableBytes(sharding));
  plan.weightShare = static_cast<double>(std::ranges::max(plan.staging.weightBytes)) / usable;
  plan.activeShare = static_cast<double>(active) / usable;
  plan.fullness = streams ? 0 : plan.weightShare + (plan.activeShare / 2);
  plan.cost = costOf(plan);
  return plan;
}

double Sharder::costOf(const ShardPlan &plan) const {
  const std::vector<double> &stages = plan.staging.cycles;
  // Stages that share a loop or a branch wait for one another, as if they were one.
  std::vector<double> apart = stages;
  const Axes &stageOf = plan.staging.stageOf;
  for (size_t task = 1; task < stageOf.size(); ++task)
    if (graph_.tasks[task].nesting.depth > 0 && stageOf[task] != stageOf[task - 1])
      apart[stageOf[task]] += apart[stageOf[task - 1]];
  const double slowest = std::ranges::max(apart);
  const auto microBatches = static_cast<double>(plan.sharding.microBatches);
  const double latency = std::reduce(stages.begin(), stages.end()) + ((microBatches - 1) * slowest);
  if (!spreading_.forThroughput)
    return latency;
  // A run that reads what the last one wrote cannot overlap it, so only micro-batches fill its
  // stages.
  const bool runsOverlap = std::ranges::none_of(graph_.tensors, [](const TaskTensor &tensor) {
    return tensor.kind == TaskTensor::Kind::Mutable && !tensor.isVariable;
  });
  return (runsOverlap ? microBatches * slowest : latency) /
         static_cast<double>(plan.sharding.replicas);
}

} // namespace quadrel::compiler
