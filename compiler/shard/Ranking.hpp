// The ways to spread a program over devices, each with an estimate of its cost.
#pragma once

#include "compiler/shard/Spreading.hpp"
#include "compiler/shard/Stages.hpp"

#include <algorithm>

namespace quadrel::compiler {

/// Beyond this many devices for one op, the links are the bottleneck, unless its weights stream.
constexpr int64_t mostWays = 16;

/// What the sharder decides, and a back end lowers.
struct ShardPlan {
  Batch batch;
  Sharding sharding;
  /// By task.
  std::vector<Division> divisions;
  Staging staging;
  /// In cycles: a run's latency, or the time between runs.
  double cost = 0;
  /// The shares of a device's memory that go to its weights, and to the other tensors of its
  /// largest task.
  double weightShare = 0;
  double activeShare = 0;
  /// The share of a device that it is thought to fill; 0 if it streams.
  double fullness = 0;

  /// Each micro-batch of each share is a pass, which has the samples from this one to the next's.
  int64_t firstSampleOf(int64_t pass) const {
    return pass * batch.size / (sharding.shares * sharding.microBatches);
  }
};

/// It refers to its arguments.
class Sharder {
public:
  Sharder(const Workload &graph, const Spreading &spreading, int64_t devices,
          const DeviceCosts &costs);

  const Batch &batch() const { return batch_; }

  /// The plan with this sharding, or with fewer stages if more would not help. Throws an InputError
  /// for a wrong pin.
  ShardPlan plan(const Sharding &sharding, bool splitsWeights = true);

  /// The plans of the kind that was asked for, or else every mix of stages, ways and shares. With
  /// `mayTakeTurns`, a batch that would not fit may pass through a single stage in parts.
  std::vector<ShardPlan> plans(bool mayTakeTurns);

private:
  void addMixes(bool mayTakeTurns, std::vector<ShardPlan> &plans);
  /// The fewest shares that leave each as few samples as `most` would.
  int64_t sharesFor(int64_t most) const;
  void addStages(int64_t ways, bool mayTakeTurns, std::vector<ShardPlan> &plans);
  void addPipelines(Sharding sharding, bool mayTakeTurns, std::vector<ShardPlan> &plans);
  void addTurns(Sharding sharding, int64_t samples, std::vector<ShardPlan> &plans);
  const std::vector<DividedTask> &divided(int64_t samples, int64_t ways, bool splitsWeights);
  double costOf(const ShardPlan &plan) const;

  const Workload &graph_;
  const Spreading &spreading_;
  int64_t devices_;
  const DeviceCosts &costs_;
  Batch batch_;
  std::map<std::tuple<int64_t, int64_t, bool>, std::vector<DividedTask>> divisions_;
};

/// Of one or more plans, those that are thought to fit, best first; or else the one that comes
/// nearest.
template <std::derived_from<ShardPlan> Plan> std::vector<Plan> rankPlans(std::vector<Plan> plans) {
  const auto nearest = std::ranges::min_element(plans, {}, &ShardPlan::fullness);
  if (nearest->fullness > 1)
    return {std::move(*nearest)};
  std::erase_if(plans, [](const ShardPlan &plan) { return plan.fullness > 1; });
  std::ranges::stable_sort(plans, {}, &ShardPlan::cost);
  return plans;
}

} // namespace quadrel::compiler
