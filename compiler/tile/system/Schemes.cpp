#include "compiler/tile/system/Schemes.hpp"

#include <cmath>

namespace quadrel::compiler {
namespace {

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

int64_t usableOfTile(const Target &target, int64_t ways) {
  return std::max<int64_t>(
      target.tileBytes - target.stackBytes - target.baseCodeBytes - codeBytes(target, ways), 1);
}

Budget streamingBudget(double room, std::optional<int64_t> roomBytes, const Target &target,
                       int64_t ways) {
  const int64_t usable = usableOfTile(target, ways);
  const int64_t bytes = roomBytes.value_or(shareOf(usable, room));
  return {.streams = true,
          .resident = shareOf(usable, 1 - room),
          .held = shareOf(bytes, heldShare),
          .slice = shareOf(bytes, sliceShare),
          .inFlight = shareOf(bytes, inFlightShare),
          .setAside = codeBytes(target, ways),
          .policy = memoryPolicies[1]};
}

class ChipCosts final : public DeviceCosts {
public:
  ChipCosts(const TaskGraph &graph, const Spreading &spreading, bool streams, Planner &planner)
      : DeviceCosts(traitsOf(planner.target(), streams)), graph_(graph), spreading_(spreading),
        planner_(planner), target_(planner.target()) {}

  bool allows(size_t task, const Division &division) const override {
    const Space &space = graph_.tasks[task].space;
    return space.reducedAxis() != division.axis || !space.scratchBytes;
  }

  double workCycles(size_t task, const Box &window) const override {
    const Task &own = graph_.tasks[task];
    return own.kind == Task::Kind::Compute ? planner_.roughCycles(windowOf(own.space, window)) : 0;
  }

  /// The more chips trade at once, the more messages share the middle of the ladder.
  double meetingCycles(int64_t bytes, int64_t ways) const override {
    const double crowding = std::max(1.0, static_cast<double>(ways) / 8);
    return static_cast<double>(target_.syncCycles) +
           (target_.clockHz * (target_.linkLatencySeconds + (crowding * static_cast<double>(bytes) /
                                                             target_.linkBytesPerSecond)));
  }

  double hostCycles(int64_t bytes) const override {
    return static_cast<double>(tile::hostCycles(bytes, target_));
  }

  int64_t usableBytes(const Sharding &sharding) const override {
    return usableOfTile(target_, traits().streams ? sharding.ways : 1) * target_.tiles;
  }

  StageLimits stageLimits(const Sharding &sharding, int64_t activeBytes) const override {
    const bool streams = traits().streams;
    const int64_t usable = usableBytes(sharding);
    const double room = roomFor(static_cast<double>(activeBytes) / static_cast<double>(usable));
    const double rate =
        std::min(target_.streamingBytesPerSecond,
                 target_.machineStreamingBytesPerSecond /
                     static_cast<double>(std::min(sharding.chips(), target_.machineChips)));
    // Without streaming, a byte too many outweighs any imbalance in time.
    return {.weightBytes = shareOf(usable, 1 - room),
            .activeBytes = streams ? shareOf(usable, heldShare) : activeBytes,
            .overflowCycles = target_.clockHz / rate * (streams ? 1 : 1e4),
            .linkCycles = target_.clockHz / target_.linkBytesPerSecond *
                          std::max(1.0, static_cast<double>(sharding.ways) / 2)};
  }

  /// The share of a chip that weights must leave: a task that streams should need no slices.
  double roomFor(double activeShare) const {
    if (spreading_.streaming == Spreading::Streaming::All)
      return 1;
    return traits().streams ? std::clamp(activeShare / sliceShare / 0.7, leastRoom, mostFirstRoom)
                            : std::min(0.05 + (2 * activeShare), 1.0);
  }

private:
  /// Memory for a weight is worth what streaming the weight would cost.
  static DeviceTraits traitsOf(const Target &target, bool streams) {
    return {.streams = streams,
            .inputByteCycles = target.clockHz / target.hostBytesPerSecond,
            .weightByteCycles = target.clockHz / target.streamingBytesPerSecond,
            .largeWeightBytes = target.tiles * target.tileBytes / 16};
  }

  const TaskGraph &graph_;
  const Spreading &spreading_;
  Planner &planner_;
  const Target &target_;
};

} // namespace

// Fewer resident weights come first, because smaller slices take more code.
std::optional<Budget> Budget::leaner(const std::vector<Overflow> &chips, int64_t tileBytes) const {
  if (!stages.empty()) {
    Budget next = *this;
    for (size_t stage = 0; stage < stages.size(); ++stage) {
      const auto [weightBytes, excess] = chips[stage];
      const std::optional<Budget> own =
          excess > 0 ? stages[stage].leanerStage(weightBytes, excess, tileBytes) : stages[stage];
      if (!own)
        return std::nullopt;
      next.stages[stage] = *own;
      next.slice = std::min(next.slice, own->slice);
    }
    return next;
  }
  const auto [weightBytes, excess] = std::ranges::max(chips, {}, &Overflow::excess);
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
  const Target &target = planner.target();
  std::vector<Scheme> schemes;
  const auto addAll = [&](const TaskGraph &graph, bool streams) {
    const Workload workload = graph.workload();
    const ChipCosts costs(graph, spreading, streams, planner);
    for (ShardPlan &plan :
         Sharder(workload, spreading, target.devices, costs).plans(streamed != nullptr)) {
      Scheme &scheme = schemes.emplace_back(Scheme{std::move(plan), &graph});
      if (!streams)
        continue;
      const double room = std::max(costs.roomFor(scheme.activeShare), 0.97 - scheme.weightShare);
      scheme.budget = streamingBudget(room, spreading.roomBytes, target, scheme.sharding.ways);
      // Streaming takes tiles and room from the ops, which the estimates do not see.
      scheme.cost *= 1.25;
    }
  };
  if (streamed == nullptr || spreading.streaming != Spreading::Streaming::All)
    addAll(resident, false);
  if (streamed != nullptr)
    addAll(*streamed, true);
  return rankPlans(std::move(schemes));
}

int64_t computeTiles(const Target &target) {
  const int64_t ioTiles =
      target.tilesPerIoTile == 0 ? 0 : ceilDiv(target.tiles, target.tilesPerIoTile);
  return std::max<int64_t>(target.tiles - ioTiles, 1);
}

} // namespace quadrel::compiler
