#include "compiler/shard/Divide.hpp"

namespace quadrel::compiler {
namespace {

using Kind = TaskTensor::Kind;

Division along(int64_t axis, int64_t extent, int64_t grain, int64_t ways) {
  const int64_t even = ceilDiv(extent, ways);
  return {axis, even > grain ? roundUp(even, grain) : even};
}

/// Chooses each division in turn, by what it costs one typical chip, given what that has by then.
class Divider {
public:
  Divider(const TaskGraph &graph, int64_t ways, bool splitsWeights, Planner &planner)
      : graph_(graph), planner_(planner), target_(planner.target()), ways_(ways),
        way_(std::min<int64_t>(1, ways - 1)),
        weightPrice_(splitsWeights ? target_.clockHz / target_.streamingBytesPerSecond : 0),
        held_(graph.tensors.size()) {}

  DividedTask divide(const Task &task, const Box &whole) {
    const Division division = choose(task, whole);
    const Box window = division.windowOf(whole, way_).value_or(whole);
    DividedTask divided{division, linkCycles(task, whole, division)};
    if (task.kind == Task::Kind::Compute)
      divided.cycles += planner_.roughCycles(windowOf(task.space, window));
    for (auto &[id, box] : needsOf(task, window, graph_.tensors)) {
      const TaskTensor &tensor = graph_.tensors[id];
      const bool stays = tensor.kind == Kind::Weight || tensor.hasHomes();
      const int64_t bytes = tensor.bytesOf(box);
      if (!stays)
        divided.activeBytes += bytes;
      else if (!held_[id] || !held_[id]->contains(box) ||
               bytes * 16 > target_.tiles * target_.tileBytes)
        divided.weightBytes += bytes;
      if (tensor.kind == Kind::Input && !held_[id])
        divided.cycles += static_cast<double>(tile::hostCycles(bytes, target_));
      if (!held_[id] || box.volume() > held_[id]->volume())
        held_[id] = std::move(box);
    }
    for (auto &[id, box] : resultsOf(task, window, graph_.tensors)) {
      const TaskTensor &tensor = graph_.tensors[id];
      divided.activeBytes += tensor.bytesOf(box);
      if (isReduced(task, division))
        box = divideCombining(task.space, box, ways_).windowOf(box, way_).value_or(box);
      if (!tensor.outputs.empty())
        divided.cycles += static_cast<double>(tile::hostCycles(tensor.bytesOf(box), target_));
      if (division.windowOf(whole, way_))
        held_[id] = std::move(box);
    }
    return divided;
  }

  int64_t heldBytes(TensorId id) const {
    return held_[id] ? graph_.tensors[id].bytesOf(*held_[id]) : 0;
  }

private:
  static bool isReduced(const Task &task, const Division &division) {
    return task.space.reducedAxis() == division.axis;
  }

  /// The more chips trade at once, the more messages share the middle of the ladder.
  double meetingCycles(int64_t bytes) const {
    if (bytes == 0)
      return 0;
    const double crowding = std::max(1.0, static_cast<double>(ways_) / 8);
    return static_cast<double>(target_.syncCycles) +
           (target_.clockHz * (target_.linkLatencySeconds + (crowding * static_cast<double>(bytes) /
                                                             target_.linkBytesPerSecond)));
  }

  double linkCycles(const Task &task, const Box &whole, const Division &division) const {
    const std::optional<Box> window = division.windowOf(whole, way_);
    if (ways_ == 1 || !window)
      return 0;
    int64_t bytes = 0;
    for (const auto &[id, box] : needsOf(task, *window, graph_.tensors))
      if (const TaskTensor &tensor = graph_.tensors[id]; tensor.kind == Kind::Computed)
        bytes +=
            tensor.bytesOf(box) - (held_[id] ? tensor.bytesOf(box.intersection(*held_[id])) : 0);
    double cycles = meetingCycles(bytes);
    if (isReduced(task, division))
      cycles += meetingCycles(resultsOf(task, whole, graph_.tensors).front().box.volume() *
                              sizeOf(task.space.partialType) * (ways_ - 1) / ways_);
    return cycles;
  }

  double costOf(const Task &task, const Box &whole, const Division &division, double cycles) const {
    const Box window = division.windowOf(whole, way_).value();
    double cost =
        linkCycles(task, whole, division) +
        (cycles * static_cast<double>(window.volume()) / static_cast<double>(whole.volume()));
    for (const auto &[id, box] : needsOf(task, window, graph_.tensors)) {
      const TaskTensor &tensor = graph_.tensors[id];
      const auto bytes = static_cast<double>(tensor.bytesOf(box));
      if (tensor.kind == Kind::Input)
        cost += bytes * target_.clockHz / target_.hostBytesPerSecond;
      else if (tensor.kind != Kind::Computed)
        cost += bytes * weightPrice_;
    }
    return cost;
  }

  Division choose(const Task &task, const Box &whole) const {
    if (ways_ == 1 || task.kind != Task::Kind::Compute)
      return {};
    const double cycles = planner_.roughCycles(windowOf(task.space, whole));
    Division best{.repeated = true};
    double least = costOf(task, whole, best, cycles);
    for (int64_t axis = 0; axis < std::ssize(task.space.axes); ++axis) {
      const Axis &info = task.space.axes[axis];
      const int64_t extent = whole.high[axis] - whole.low[axis];
      if (extent == 1 || info.role == Role::Indivisible ||
          (info.role == Role::Reduced && task.space.scratchBytes))
        continue;
      const Division division = along(axis, extent, info.grain, ways_);
      // The typical chip's part may be the short last one, which is not what the others wait for.
      const double shortfall =
          static_cast<double>(division.block) /
          static_cast<double>(std::min(division.block, extent - division.block));
      if (const double cost = costOf(task, whole, division, cycles) * shortfall; cost < least) {
        least = cost;
        best = division;
      }
    }
    return best;
  }

  const TaskGraph &graph_;
  Planner &planner_;
  const Target &target_;
  int64_t ways_;
  int64_t way_;
  /// Cycles for each byte of a weight: memory is worth what streaming it would cost.
  double weightPrice_;
  std::vector<std::optional<Box>> held_;
};

} // namespace

std::optional<Box> Division::windowOf(const Box &whole, int64_t way) const {
  if (axis == Index::none)
    return way == 0 || repeated ? std::optional(whole) : std::nullopt;
  Box window = whole.part(axis, block, way);
  return window.volume() > 0 ? std::optional(std::move(window)) : std::nullopt;
}

Division divideCombining(const Space &space, const Box &result, int64_t ways) {
  const Shape shape = result.shape();
  auto found = std::ranges::find_if(shape, [&](int64_t extent) { return extent >= ways; });
  if (found == shape.end())
    found = std::ranges::max_element(shape);
  const int64_t dim = found - shape.begin();
  return along(dim, *found, space.axes[space.resultAxes[dim]].grain, ways);
}

std::vector<DividedTask> divide(const TaskGraph &graph, const Batch &batch, int64_t samples,
                                int64_t ways, bool splitsWeights, Planner &planner) {
  Axes lastReader(graph.tensors.size(), -1);
  for (int64_t task = 0; task < std::ssize(graph.tasks); ++task)
    for (const TensorId tensor : graph.tasks[task].reads)
      lastReader[tensor] = task;

  Divider divider(graph, ways, splitsWeights, planner);
  std::vector<DividedTask> divided;
  Axes changes(graph.tasks.size() + 1);
  int64_t earlier = 0;
  for (size_t task = 0; task < graph.tasks.size(); ++task) {
    divided.push_back(divider.divide(graph.tasks[task], batch.windowOf(graph, task, 0, samples)));
    // A parameter that nothing reads stays with the task that writes it.
    if (const Task &own = graph.tasks[task]; own.writesSubject() && lastReader[own.subject] < 0)
      divided.back().weightBytes +=
          graph.tensors[own.subject].bytesOf(batch.partOf(graph, own.subject, 0, samples));
    divided.back().earlierBytes = earlier += changes[task];
    for (const TensorId tensor : graph.tasks[task].results)
      if (lastReader[tensor] >= 0) {
        changes[task + 1] += divider.heldBytes(tensor);
        changes[lastReader[tensor] + 1] -= divider.heldBytes(tensor);
      }
  }
  return divided;
}

} // namespace quadrel::compiler
