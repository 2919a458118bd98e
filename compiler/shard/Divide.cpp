#include "compiler/shard/Divide.hpp"

#include "compiler/shard/Proposals.hpp"

namespace quadrel::compiler {
namespace {

using Kind = TaskTensor::Kind;

/// What one way has of a tensor, or needs of it.
struct Part {
  TensorId tensor = 0;
  /// The box counts in this shape. It is the tensor's frame, in which an axis that was divided
  /// period by period has become two: the periods, and the indices of one.
  Shape frame;
  Box box;
};

/// Chooses each division in turn, by what it costs one typical way, given what that has by then.
class Divider {
public:
  Divider(const Workload &graph, int64_t ways, bool splitsWeights, const DeviceCosts &costs)
      : graph_(graph), costs_(costs), traits_(costs.traits()), ways_(ways),
        way_(std::min<int64_t>(1, ways - 1)), splitsWeights_(splitsWeights),
        held_(graph.tensors.size()), isScattered_(graph.tensors.size()),
        proposals_(graph, ways, splitsWeights, costs) {}

  /// It chooses the division, unless that is `given`.
  DividedTask divide(size_t index, const Box &whole, const std::optional<Division> &given) {
    const TaskView &task = graph_.tasks[index];
    const auto times = static_cast<double>(task.nesting.times);
    if (task.writesSubject() && (task.nesting.depth > 0 || graph_.tensors[task.subject].isVariable))
      return {.cycles = writeCycles(task, whole) * times};
    const Division division = given ? *given : choose(index, whole);
    const Division own = division.windowOf(whole, way_) ? division : Division{.repeated = true};
    DividedTask divided{division, fetchCycles(task, whole, division) +
                                      combineCycles(task, whole, division) +
                                      costs_.workCycles(index, workOf(whole, own))};
    divided.cycles *= times;
    divided.times = task.kind == TaskKind::Select ? 1 : task.nesting.times;
    if (task.kind == TaskKind::Select && !held_[task.subject])
      read({task.subject, graph_.tensors[task.subject].frame(),
            tableBoxOf(task, workOf(whole, own), graph_.tensors)},
           divided);
    for (Part &need : needsOf(task, whole, own))
      if (!task.looksUpMatrices || need.tensor != task.space.inputs[1].operand.tensor)
        read(std::move(need), divided);
    divided.lookedUpBytes = lookedUpBytes(task, workOf(whole, own), graph_.tensors);
    divided.activeBytes += divided.lookedUpBytes;
    for (Part &result : resultsOf(task, whole, own)) {
      const TaskTensor &tensor = graph_.tensors[result.tensor];
      divided.activeBytes += bytesOf(result);
      Box &box = result.box;
      if (isReduced(task, division) && !traits_.usesCollectives)
        box = divideCombining(task.space, box, ways_).windowOf(box, way_).value_or(box);
      isScattered_[result.tensor] =
          traits_.usesCollectives && division.axis != Index::none && !isReduced(task, division);
      if (!tensor.outputs.empty())
        divided.cycles += costs_.hostCycles(bytesOf(result)) + meetingCycles(gatherBytes(result));
      if (division.windowOf(whole, way_))
        held_[result.tensor] = std::move(result);
    }
    proposals_.noteDivision(task, division);
    return divided;
  }

  int64_t heldBytes(TensorId id) const { return held_[id] ? bytesOf(*held_[id]) : 0; }

private:
  static bool isReduced(const TaskView &task, const Division &division) {
    return task.space.reducedAxis() == division.axis;
  }

  static int64_t periodsOf(const Box &whole, const Division &division) {
    return division.axis == Index::none ? 1
                                        : whole.shape()[division.axis] / division.split.period();
  }

  int64_t bytesOf(const Part &part) const { return graph_.tensors[part.tensor].bytesOf(part.box); }

  /// A window with as much work as the typical way has in all the periods.
  Box workOf(const Box &whole, const Division &division) const {
    Box window = division.windowOf(whole, way_).value();
    if (const int64_t periods = periodsOf(whole, division); periods > 1) {
      window.low[division.axis] *= periods;
      window.high[division.axis] *= periods;
    }
    return window;
  }

  std::vector<Part> needsOf(const TaskView &task, const Box &whole,
                            const Division &division) const {
    const auto frameOf = [&](TensorId id) -> const Shape & {
      return held_[id] ? held_[id]->frame : graph_.tensors[id].frame();
    };
    std::vector<Part> needs;
    if (task.kind == TaskKind::Control)
      for (const TensorId tensor : task.reads)
        needs.push_back({tensor, frameOf(tensor), Box::whole(frameOf(tensor))});
    const Box window = division.windowOf(whole, way_).value();
    const bool isPeriodic = periodsOf(whole, division) > 1;
    for (size_t i = 0; i < task.space.operandCount(); ++i) {
      const Access &access = task.space.operand(i);
      auto [tensor, view] = access.operand;
      Box read = access.readBox(window);
      for (size_t dim = 0; isPeriodic && dim < access.dims.size(); ++dim)
        if (access.dims[dim].axis == division.axis) {
          view = cut(view, dim, division.split, way_).value_or(view);
          read.low[dim] = 0;
          read.high[dim] = view.extent(dim);
        }
      if (read.volume() == 0)
        continue;
      // A way keeps only its own indices of each period of a weight. A box around those would be
      // nearly the whole weight, so a box of their size stands for them.
      if (isPeriodic && graph_.tensors[tensor].kind == Kind::Weight) {
        view = access.operand.view;
        read = access.readBox(workOf(whole, division));
      }
      needs.push_back({tensor, frameOf(tensor), boundingBox(view, read, frameOf(tensor))});
    }
    return needs;
  }

  std::vector<Part> resultsOf(const TaskView &task, const Box &whole,
                              const Division &division) const {
    const Axes &axes = task.space.resultAxes;
    const int64_t dim = std::ranges::find(axes, division.axis) - axes.begin();
    const int64_t periods = dim < std::ssize(axes) ? periodsOf(whole, division) : 1;
    std::vector<Part> parts;
    for (auto &[tensor, box] :
         compiler::resultsOf(task, division.windowOf(whole, way_).value(), graph_.tensors)) {
      Part &part = parts.emplace_back(tensor, graph_.tensors[tensor].frame(), std::move(box));
      if (periods == 1)
        continue;
      part.frame[dim] /= periods;
      part.frame.insert(part.frame.begin() + dim, periods);
      part.box.low.insert(part.box.low.begin() + dim, 0);
      part.box.high.insert(part.box.high.begin() + dim, periods);
    }
    return parts;
  }

  /// What an all-gather would bring to the way that has this part.
  int64_t gatherBytes(const Part &held) const {
    if (!isScattered_[held.tensor])
      return 0;
    // A single way still makes the call.
    return std::max<int64_t>(graph_.tensors[held.tensor].info.type.byteSize() - bytesOf(held), 1);
  }

  /// What the way must receive from the others to meet a need.
  int64_t missingBytes(const Part &need, bool isDivided) const {
    const TaskTensor &tensor = graph_.tensors[need.tensor];
    const std::optional<Part> &held = held_[need.tensor];
    if (tensor.kind != Kind::Computed)
      return 0;
    if (traits_.usesCollectives)
      return !held || (isDivided && held->box.contains(need.box)) ? 0 : gatherBytes(*held);
    return ways_ == 1
               ? 0
               : bytesOf(need) - (held ? tensor.bytesOf(need.box.intersection(held->box)) : 0);
  }

  /// Counts what a task reads, which the way has from then on.
  void read(Part need, DividedTask &divided) {
    const TaskTensor &tensor = graph_.tensors[need.tensor];
    std::optional<Part> &held = held_[need.tensor];
    if (isScattered_[need.tensor] && missingBytes(need, !divided.division.repeated) > 0) {
      need.box = Box::whole(need.frame);
      isScattered_[need.tensor] = false;
      proposals_.noteGathered(need.tensor);
    }
    const int64_t bytes = bytesOf(need);
    if (tensor.kind != Kind::Weight && !tensor.hasHomes())
      divided.activeBytes += bytes;
    else if (!held || !held->box.contains(need.box) || bytes > traits_.largeWeightBytes)
      divided.weightBytes += bytes;
    if (tensor.kind == Kind::Input && !held)
      divided.cycles += costs_.hostCycles(bytes);
    if (!held || need.box.volume() > held->box.volume())
      held = std::move(need);
  }

  double meetingCycles(int64_t bytes) const {
    return bytes == 0 ? 0 : costs_.meetingCycles(bytes, ways_);
  }

  double fetchCycles(const TaskView &task, const Box &whole, const Division &division) const {
    if (!division.windowOf(whole, way_))
      return 0;
    int64_t bytes = 0;
    for (const Part &need : needsOf(task, whole, division))
      bytes += missingBytes(need, !division.repeated);
    return meetingCycles(bytes);
  }

  /// A way must get the new values for all that it has read of the subject.
  double writeCycles(const TaskView &task, Box window) const {
    if (const std::optional<Part> &read = held_[task.subject]) {
      std::ranges::copy(read->box.low, window.low.begin());
      std::ranges::copy(read->box.high, window.high.begin());
    }
    return fetchCycles(task, window, {.repeated = true});
  }

  /// Each way receives the others' partial results for its share. An all-reduce then gathers the
  /// shares too.
  double combineCycles(const TaskView &task, const Box &whole, const Division &division) const {
    if (!isReduced(task, division))
      return 0;
    const int64_t bytes = task.space.resultBox(whole).volume() * sizeOf(task.space.partialType);
    return meetingCycles(bytes * (ways_ - 1) / ways_ * (traits_.usesCollectives ? 2 : 1));
  }

  double costOf(const TaskView &task, const Box &whole, const Division &division,
                double cycles) const {
    double cost = fetchCycles(task, whole, division);
    // An all-reduce is not counted, for it spares the all-gather that a divided result needs later.
    if (!traits_.usesCollectives)
      cost += combineCycles(task, whole, division);
    cost += cycles * static_cast<double>(workOf(whole, division).volume()) /
            static_cast<double>(whole.volume());
    for (const Part &need : needsOf(task, whole, division)) {
      const auto bytes = static_cast<double>(bytesOf(need));
      if (const Kind kind = graph_.tensors[need.tensor].kind; kind == Kind::Input)
        cost += bytes * traits_.inputByteCycles;
      else if (kind != Kind::Computed && splitsWeights_)
        cost += bytes * traits_.weightByteCycles;
    }
    if (division.axis == Index::none)
      return cost;
    // The typical way's part may be the short last one, which is not what the others wait for.
    return cost * (static_cast<double>(division.split.width(0)) /
                   static_cast<double>(division.split.width(way_)));
  }

  Division choose(size_t index, const Box &whole) const {
    const std::vector<Division> proposed = proposals_.of(index, whole);
    if (proposed.size() == 1)
      return proposed.front();
    const double cycles = costs_.workCycles(index, whole);
    std::vector<double> prices;
    prices.reserve(proposed.size());
    for (const Division &division : proposed)
      prices.push_back(costOf(graph_.tasks[index], whole, division, cycles));
    return proposed[std::ranges::min_element(prices) - prices.begin()];
  }

  const Workload &graph_;
  const DeviceCosts &costs_;
  const DeviceTraits &traits_;
  int64_t ways_;
  int64_t way_;
  bool splitsWeights_;
  std::vector<std::optional<Part>> held_;
  /// Whether a tensor is in parts that no all-gather has joined yet.
  std::vector<bool> isScattered_;
  Proposals proposals_;
};

} // namespace

std::vector<DividedTask> divide(const Workload &graph, const Batch &batch, int64_t samples,
                                int64_t ways, bool splitsWeights, const DeviceCosts &costs) {
  Axes lastReader(graph.tensors.size(), -1);
  for (int64_t task = 0; task < std::ssize(graph.tasks); ++task) {
    for (const TensorId tensor : graph.tasks[task].reads)
      lastReader[tensor] = task;
    if (graph.tasks[task].kind == TaskKind::Select)
      lastReader[graph.tasks[task].subject] = task;
  }

  // A parameter that nothing reads, such as the cache that a prompt fills, stays with the task that
  // writes it. If such parameters would crowd one device, the ways divide those that are written
  // whole.
  const auto writesUnread = [&](const TaskView &task) {
    return task.writesSubject() && lastReader[task.subject] < 0;
  };
  const auto keptBy = [&](const TaskView &task) {
    return batch.partOf(graph.tensors, task.subject, 0, samples);
  };
  int64_t unreadBytes = 0;
  for (const TaskView &task : graph.tasks)
    unreadBytes += writesUnread(task) ? graph.tensors[task.subject].bytesOf(keptBy(task)) : 0;
  const bool dividesUnread = ways > 1 && unreadBytes > costs.traits().largeWeightBytes;

  Divider divider(graph, ways, splitsWeights, costs);
  std::vector<DividedTask> divided;
  Axes changes(graph.tasks.size() + 1);
  int64_t earlier = 0;
  for (size_t task = 0; task < graph.tasks.size(); ++task) {
    const TaskView &own = graph.tasks[task];
    std::optional<Division> given;
    if (dividesUnread && writesUnread(own) && own.kind == TaskKind::Overwrite)
      given = divideTable(own.space, keptBy(own), ways);
    divided.push_back(divider.divide(task, batch.windowOf(own.space, task, 0, samples), given));
    if (writesUnread(own))
      divided.back().weightBytes += graph.tensors[own.subject].bytesOf(
          divided.back().division.windowOf(keptBy(own), 0).value());
    divided.back().earlierBytes = earlier += changes[task];
    for (const TensorId tensor : own.results)
      if (lastReader[tensor] >= 0) {
        changes[task + 1] += divider.heldBytes(tensor);
        changes[lastReader[tensor] + 1] -= divider.heldBytes(tensor);
      }
  }
  return divided;
}

} // namespace quadrel::compiler
