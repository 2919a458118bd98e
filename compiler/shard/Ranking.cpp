#include "compiler/tile/system/Schemes.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Interrupt.hpp"
#include "lib/support/NodePattern.hpp"

#include <cmath>
#include <numeric>
#include <utility>

namespace quadrel::compiler {
namespace {

using Shard = Spreading::Shard;

/// Beyond this many chips for one op, the links are the bottleneck and not the chips.
constexpr int64_t mostWays = 16;
/// The shares of the room, which is what the resident weights leave, that go to each use. The rest
/// is for the plans of ops.
constexpr double heldShare = 0.4;
constexpr double sliceShare = 0.2;
constexpr double inFlightShare = 0.3;
constexpr double leastRoom = 0.12;
constexpr double mostFirstRoom = 0.6;

int64_t shareOf(int64_t bytes, double share) {
  return static_cast<int64_t>(static_cast<double>(bytes) * share);
}

/// An estimate. The more chips an op has, the more pieces its operands come in.
int64_t codeBytes(const Target &target, int64_t ways) {
  return shareOf(target.tileBytes, 0.04 + (0.03 * std::log2(std::min(ways, mostWays))));
}

int64_t usableBytes(const Target &target, int64_t ways) {
  return std::max<int64_t>(
      target.tileBytes - target.stackBytes - target.baseCodeBytes - codeBytes(target, ways), 1);
}

Budget streamingBudget(double room, std::optional<int64_t> roomBytes, const Target &target,
                       int64_t ways) {
  const int64_t usable = usableBytes(target, ways);
  const int64_t bytes = roomBytes.value_or(shareOf(usable, room));
  return {.streams = true,
          .resident = shareOf(usable, 1 - room),
          .held = shareOf(bytes, heldShare),
          .slice = shareOf(bytes, sliceShare),
          .inFlight = shareOf(bytes, inFlightShare),
          .setAside = codeBytes(target, ways),
          .policy = memoryPolicies[1]};
}

Axes pinnedStages(const TaskGraph &graph, const Spreading &spreading, int64_t chips) {
  std::vector<bool> used(spreading.pins.size());
  Axes stageOf;
  int64_t stage = 0;
  for (const Task &task : graph.tasks) {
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
    if (chip >= chips)
      fail("'{}' is pinned to device {}, and the devices are 0 to {}", pattern, chip, chips - 1);
    if (!used[i])
      fail("'{}' is pinned, and matches no node that does work when the model runs", pattern);
  }
  return stageOf;
}

/// What a scheme takes of a chip: for its weights, and for the other tensors of its largest task.
struct Shares {
  double weights = 0;
  double active = 0;

  bool areRoomy() const { return weights + (2 * active) < 0.95; }
};

class Ranking {
public:
  Ranking(const Spreading &spreading, bool mayStream, Planner &planner)
      : spreading_(spreading), mayStream_(mayStream), planner_(planner), target_(planner.target()) {
  }

  void addAll(const TaskGraph &graph, bool streams) {
    graph_ = &graph;
    streams_ = streams;
    const int64_t chips = target_.devices;
    batch_ = findBatch(graph);
    if (!spreading_.pins.empty() || spreading_.shard == Shard::Pipeline) {
      addPipelines({.stages = chips});
    } else if (spreading_.shard == Shard::Tensor) {
      addPipelines({.ways = chips});
    } else if (spreading_.shard == Shard::Data) {
      // Where there is no batch to divide, the chips divide the rows of each op.
      if (batch_.size > 1 || spreading_.forThroughput)
        addPipelines({.shares = std::min(chips, batch_.size)});
      else
        add({.ways = chips}, false);
    } else {
      addMixes();
    }
  }

  std::vector<Scheme> take() {
    const auto nearest = std::ranges::min_element(schemes_, {}, &Scheme::fullness);
    if (nearest->fullness > 1)
      return {std::move(*nearest)};
    std::erase_if(schemes_, [](const Scheme &scheme) { return scheme.fullness > 1; });
    std::ranges::stable_sort(schemes_, {}, &Scheme::cost);
    return std::move(schemes_);
  }

private:
  static Axes divisorsOf(int64_t number, int64_t most) {
    Axes divisors;
    for (int64_t divisor = 1; divisor <= std::min(number, most); ++divisor)
      if (number % divisor == 0)
        divisors.push_back(divisor);
    return divisors;
  }

  void addMixes() {
    const int64_t chips = target_.devices;
    for (const int64_t ways : divisorsOf(chips, mostWays))
      for (const int64_t stages :
           divisorsOf(chips / ways, std::max<int64_t>(std::ssize(graph_->tasks), 1))) {
        const int64_t shares = std::min(batch_.size, chips / ways / stages);
        addPipelines({stages, ways, shares});
        if (shares > 1 && spreading_.forThroughput)
          addPipelines({stages, ways});
      }
  }

  /// Where the weights fit and a whole batch does not, taking it in parts is better than spilling.
  void addParts(tile::Sharding sharding, int64_t samples) {
    constexpr int64_t mostParts = 1024;
    int kept = 0;
    for (int64_t parts = 2; kept < 2 && parts <= std::min(samples, mostParts); parts *= 2) {
      sharding.microBatches = parts;
      if (add(sharding).areRoomy())
        ++kept;
      else
        schemes_.pop_back();
    }
  }

  void addPipelines(tile::Sharding sharding) {
    const Shares whole = add(sharding);
    // Weights that stream would do so again for each micro-batch.
    if (streams_ || !spreading_.pins.empty() || !batch_.allowsMicroBatches)
      return;
    const int64_t samples = batch_.size / sharding.shares;
    if (mayStream_ && sharding.stages == 1 && whole.weights < 1 && !whole.areRoomy())
      addParts(sharding, samples);
    if (sharding.stages > 1 && samples > 1)
      for (const int64_t factor : {1, 4}) {
        const int64_t count = std::min(samples, sharding.stages * factor);
        if (std::exchange(sharding.microBatches, count) != count)
          add(sharding);
      }
  }

  const std::vector<DividedTask> &divided(int64_t samples, int64_t ways, bool splitsWeights) {
    const auto [entry, isNew] = divisions_.try_emplace({graph_, samples, ways, splitsWeights});
    if (isNew)
      entry->second = divide(*graph_, batch_, samples, ways, splitsWeights, planner_);
    return entry->second;
  }

  /// Appends the scheme with this sharding, or with fewer stages if more would not help.
  Shares add(tile::Sharding sharding, bool splitsWeights = true) {
    checkInterrupt();
    const auto &tasks = divided(ceilDiv(batch_.size, sharding.shares * sharding.microBatches),
                                sharding.ways, splitsWeights);
    int64_t active = 0;
    for (const DividedTask &task : tasks)
      active = std::max({active, task.activeBytes, task.earlierBytes});
    const int64_t usable = usableBytes(target_, streams_ ? sharding.ways : 1) * target_.tiles;
    const double activeShare = static_cast<double>(active) / static_cast<double>(usable);
    // The share of a chip that weights must leave: a task that streams should need no slices.
    double room = streams_ ? std::clamp(activeShare / sliceShare / 0.7, leastRoom, mostFirstRoom)
                           : std::min(0.05 + (2 * activeShare), 1.0);
    if (spreading_.streaming == Spreading::Streaming::All)
      room = 1;
    const double rate =
        std::min(target_.streamingBytesPerSecond,
                 target_.machineStreamingBytesPerSecond /
                     static_cast<double>(std::min(sharding.chips(), target_.machineChips)));
    // Without streaming, a byte too many outweighs any imbalance in time.
    const StageLimits limits{shareOf(usable, 1 - room),
                             streams_ ? shareOf(usable, heldShare) : active,
                             target_.clockHz / rate * (streams_ ? 1 : 1e4),
                             target_.clockHz / target_.linkBytesPerSecond *
                                 std::max(1.0, static_cast<double>(sharding.ways) / 2)};
    Axes stageOf = spreading_.pins.empty() ? balanceStages(tasks, sharding.stages, limits)
                                           : pinnedStages(*graph_, spreading_, target_.devices);
    StageLimits prices = limits;
    prices.overflowCycles = streams_ ? limits.overflowCycles : 0;
    Scheme scheme{graph_, batch_, sharding, {}, priceStages(tasks, std::move(stageOf), prices)};
    for (const DividedTask &task : tasks)
      scheme.divisions.push_back(task.division);
    scheme.sharding.stages = std::ssize(scheme.staging.cycles);
    if (spreading_.forThroughput)
      scheme.sharding.replicas = target_.devices / scheme.sharding.chips();

    const double weightShare = static_cast<double>(std::ranges::max(scheme.staging.weightBytes)) /
                               static_cast<double>(usable);
    if (streams_) {
      scheme.budget = streamingBudget(std::max(room, 0.97 - weightShare), spreading_.roomBytes,
                                      target_, sharding.ways);
    } else {
      scheme.fullness = weightShare + (activeShare / 2);
    }
    scheme.cost = costOf(scheme);
    schemes_.push_back(std::move(scheme));
    return {weightShare, activeShare};
  }

  double costOf(const Scheme &scheme) const {
    const std::vector<double> &stages = scheme.staging.cycles;
    const double slowest = std::ranges::max(stages);
    const auto microBatches = static_cast<double>(scheme.sharding.microBatches);
    const double cycles =
        spreading_.forThroughput
            ? microBatches * slowest / static_cast<double>(scheme.sharding.replicas)
            : std::reduce(stages.begin(), stages.end()) + ((microBatches - 1) * slowest);
    // Streaming takes tiles and room from the ops, which the estimates do not see.
    return cycles * (streams_ ? 1.25 : 1);
  }

  const Spreading &spreading_;
  bool mayStream_;
  Planner &planner_;
  const Target &target_;
  const TaskGraph *graph_ = nullptr;
  bool streams_ = false;
  Batch batch_;
  std::map<std::tuple<const TaskGraph *, int64_t, int64_t, bool>, std::vector<DividedTask>>
      divisions_;
  std::vector<Scheme> schemes_;
};

} // namespace

// Fewer resident weights come first, because smaller slices take more code.
std::optional<Budget> Budget::leaner(int64_t weightBytes, int64_t excess) const {
  constexpr int mostStreamingTries = 7;
  Budget next = *this;
  if (++next.tries == (streams ? mostStreamingTries : std::ssize(memoryPolicies)))
    return std::nullopt;
  if (!streams) {
    next.policy = memoryPolicies[next.tries];
    return next;
  }
  const int64_t cut = excess + (excess / 4) + (slice / 8);
  next.resident = std::max<int64_t>(std::min(resident, weightBytes) - cut, 0);
  next.setAside += resident - next.resident;
  if (cut > std::min(resident, weightBytes)) {
    constexpr double scale = 0.7;
    for (int64_t *bytes : {&next.held, &next.slice, &next.inFlight})
      *bytes = shareOf(*bytes, scale);
    next.policy.memoryShare *= scale;
  }
  return next;
}

std::vector<Scheme> rankSchemes(const TaskGraph &resident, const TaskGraph *streamed,
                                const Spreading &spreading, Planner &planner) {
  Ranking ranking(spreading, streamed != nullptr, planner);
  if (streamed == nullptr || spreading.streaming != Spreading::Streaming::All)
    ranking.addAll(resident, false);
  if (streamed != nullptr)
    ranking.addAll(*streamed, true);
  return ranking.take();
}

int64_t computeTiles(const Target &target) {
  // An estimate, which makes 32 on a GC200.
  constexpr int64_t tilesForEachDriver = 46;
  return std::max<int64_t>(target.tiles - ceilDiv(target.tiles, tilesForEachDriver), 1);
}

} // namespace quadrel::compiler
