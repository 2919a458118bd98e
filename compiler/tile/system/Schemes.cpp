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
    return {.weightBytes = shareOf(usable, 1 - room),
            .activeBytes = streams ? shareOf(usable, heldShare) : activeBytes,
            .overflowCycles = overflowCyclesOf(target_, sharding.chips(), streams),
            .linkCycles = target_.clockHz / target_.linkBytesPerSecond *
                          std::max(1.0, static_cast<double>(sharding.ways) / 2)};
  }

  /// The share of a chip that weights must leave: a task that streams should need no slices.
  double roomFor(double activeShare) const {
    if (spreading_.streaming == Spreading::Streaming::All)
      return 1;
    if (!traits().streams)
      return std::min(0.05 + (2 * activeShare), 1.0);
    // Nor should a slice arrive in much less time than its steps take to start.
    constexpr double steps = 16;
    const double quickShare = steps *
                              static_cast<double>(tile::barrierCycles(target_.tiles, target_) +
                                                  target_.vertexCallCycles) /
                              traits().weightByteCycles /
                              static_cast<double>(target_.tiles * target_.tileBytes);
    return std::clamp(std::max(activeShare, quickShare) / sliceShare / 0.7, leastRoom,
                      mostFirstRoom);
  }

  /// The share of a chip that can stream in a part of the time that the least busy stage works.
  double hiddenShare(const ShardPlan &plan) const {
    constexpr double part = 0.5;
    return part * std::ranges::min(plan.staging.workCycles) /
           stageLimits(plan.sharding, 0).overflowCycles /
           static_cast<double>(usableBytes(plan.sharding));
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
      if (!streams) {
        if (spreading.pins.empty() && scheme.sharding.chips() * scheme.sharding.microBatches == 1)
          scheme.graph = nullptr;
        // In a pipeline one micro-batch can come and go while another is worked on, if that takes
        // few tiles.
        if (scheme.sharding.stages > 1 && scheme.sharding.microBatches > 1 &&
            scheme.fullness < 1 - (2 * overlappedShare) &&
            computeTiles(target) * 20 > target.tiles * 19)
          scheme.budget.overlapped = shareOf(target.tileBytes, overlappedShare);
        continue;
      }
      const double room =
          std::max(costs.roomFor(scheme.activeShare),
                   0.97 - std::max(scheme.weightShare - costs.hiddenShare(scheme), 0.0));
      scheme.budget = streamingBudget(room, spreading.roomBytes, target, scheme.sharding.ways);
      // A room that is given is not varied later.
      scheme.budget.overlapped = spreading.roomBytes ? scheme.budget.inFlight : 0;
      scheme.budget.streamsAll = spreading.streaming == Spreading::Streaming::All;
      // Streaming takes tiles and room from the ops, which the estimates do not see.
      scheme.cost *= 1.25;
    }
  };
  if (streamed == nullptr || spreading.streaming != Spreading::Streaming::All)
    addAll(resident, false);
  if (streamed != nullptr)
    addAll(*streamed, true);
  std::optional<Scheme> doubtful;
  for (const Scheme &scheme : schemes)
    if (scheme.fullness > 1 && scheme.weightShare < 1 &&
        (!doubtful || scheme.cost < doubtful->cost))
      doubtful = scheme;
  schemes = rankPlans(std::move(schemes));
  if (doubtful && schemes.front().fullness <= 1)
    schemes.push_back(std::move(*doubtful));
  return schemes;
}

double overflowCyclesOf(const Target &target, int64_t chips, bool streams) {
  const double rate = std::min(target.streamingBytesPerSecond,
                               target.machineStreamingBytesPerSecond /
                                   static_cast<double>(std::min(chips, target.machineChips)));
  // Without streaming, a byte too many outweighs any imbalance in time.
  return target.clockHz / rate * (streams ? 1 : 1e4);
}

int64_t computeTiles(const Target &target) {
  const int64_t ioTiles =
      target.tilesPerIoTile == 0 ? 0 : ceilDiv(target.tiles, target.tilesPerIoTile);
  return std::max<int64_t>(target.tiles - ioTiles, 1);
}

} // namespace quadrel::compiler
