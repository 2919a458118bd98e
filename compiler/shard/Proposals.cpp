#include "compiler/shard/Proposals.hpp"

#include "compiler/shard/Batch.hpp"

#include <algorithm>

namespace quadrel::compiler {

Proposals::Proposals(const Workload &graph, int64_t ways, bool splitsWeights,
                     const DeviceCosts &costs)
    : graph_(graph), costs_(costs), ways_(ways), splitsWeights_(splitsWeights),
      splits_(graph.tensors.size()), readers_(graph.tensors.size()) {
  if (!costs.traits().usesCollectives)
    return;
  for (const TaskView &task : graph.tasks)
    for (size_t i = 0; i < task.space.operandCount(); ++i) {
      const Operand &operand = task.space.operand(i).operand;
      readers_[operand.tensor].push_back(&operand.view);
    }
  const int64_t rows = batchRowsOf(graph.tensors);
  if (splitsWeights || ways == 1 || rows < ways)
    return;
  for (size_t id = 0; id < graph.tensors.size(); ++id)
    if (const TaskTensor &tensor = graph.tensors[id]; hasBatchRows(tensor, rows))
      splits_[id] = Split::even(rows, ways).times(tensor.info.type.size() / rows);
}

std::vector<Division> Proposals::of(size_t task, const Box &whole) const {
  const TaskView &own = graph_.tasks[task];
  const bool usesCollectives = costs_.traits().usesCollectives;
  if (own.kind == TaskKind::Select && ways_ > 1) {
    // Each way keeps all of a small table, and so need not ask for its rows.
    const bool isSmall =
        graph_.tensors[own.subject].info.type.byteSize() * 2 <= costs_.traits().largeWeightBytes;
    return {isSmall ? Division{.repeated = true}
                    : divideTable(own.space, tableBoxOf(own, whole, graph_.tensors), ways_)};
  }
  if (own.kind != TaskKind::Compute || own.isOnOneDevice || (ways_ == 1 && !usesCollectives))
    return {{.repeated = usesCollectives}};
  std::vector<Division> divisions =
      usesCollectives ? following(own.space) : blocksOf(own.space, whole);
  const bool mustDivideWeight = usesCollectives && splitsWeights_;
  if (mustDivideWeight)
    std::ranges::move(ofWeights(own), std::back_inserter(divisions));
  std::erase_if(divisions, [&](const Division &each) { return !costs_.allows(task, each); });
  const auto ofWeight = [&](const Division &each) { return dividesWeight(own.space, each.axis); };
  if (mustDivideWeight && std::ranges::any_of(divisions, ofWeight))
    std::erase_if(divisions, std::not_fn(ofWeight));
  else
    divisions.insert(divisions.begin(), {.repeated = true});
  return divisions;
}

void Proposals::noteDivision(const TaskView &task, const Division &division) {
  const Axes &axes = task.space.resultAxes;
  const auto dim = std::ranges::find(axes, division.axis);
  if (!costs_.traits().usesCollectives || dim == axes.end())
    return;
  const int64_t stride = rowMajorStrides(task.space.resultShape())[dim - axes.begin()];
  for (const TensorId result : task.results)
    splits_[result] = division.split.times(stride);
}

// Shares of a batch are worth keeping apart after one reader has needed them all. A split that came
// from a weight is not: what followed it would have to be gathered in its turn.
void Proposals::noteGathered(TensorId tensor) {
  if (splitsWeights_)
    splits_[tensor].reset();
}

std::vector<Division> Proposals::blocksOf(const IterationSpace &space, const Box &whole) const {
  std::vector<Division> divisions;
  for (int64_t axis = 0; axis < std::ssize(space.axes); ++axis)
    if (const int64_t extent = whole.high[axis] - whole.low[axis];
        extent > 1 && space.axes[axis].role != Role::Indivisible)
      divisions.push_back({axis, Split::blocks(extent, ways_, space.axes[axis].grain)});
  return divisions;
}

std::vector<Division> Proposals::following(const IterationSpace &space) const {
  std::vector<Division> divisions;
  for (size_t i = 0; i < space.operandCount(); ++i) {
    const Access &access = space.operand(i);
    const std::optional<Split> &held = splits_[access.operand.tensor];
    for (size_t dim = 0; held && dim < access.dims.size(); ++dim) {
      const int64_t axis = access.dims[dim].axis;
      if (axis == Index::none || space.axes[axis].role == Role::Indivisible ||
          (space.axes[axis].role == Role::Reduced && !splitsWeights_))
        continue;
      if (std::optional<Split> split = splitOfAxis(access.operand.view, dim, *held))
        divisions.push_back({axis, std::move(*split)});
    }
  }
  return divisions;
}

std::vector<Division> Proposals::ofWeights(const TaskView &task) const {
  std::vector<Division> divisions;
  for (const int64_t axis : task.space.resultAxes)
    if (const Axis &info = task.space.axes[axis];
        info.role == Role::Parallel && info.extent >= ways_ && dividesWeight(task.space, axis))
      divisions.push_back({axis, splitForReaders(task, axis)});
  return divisions;
}

/// The weights that matter are those of products and lookups, which have the reduced axis.
bool Proposals::dividesWeight(const IterationSpace &space, int64_t axis) const {
  const std::optional<int64_t> reduced = space.reducedAxis();
  return reduced && std::ranges::any_of(space.inputs, [&](const Access &input) {
           const TaskTensor &tensor = graph_.tensors[input.operand.tensor];
           const auto dim = std::ranges::find(input.dims, axis, &Index::axis);
           return (tensor.kind == TaskTensor::Kind::Weight || tensor.hasHomes()) &&
                  space.inputs.size() == 2 && dim != input.dims.end() &&
                  input.operand.view.stride(dim - input.dims.begin()) != 0 &&
                  std::ranges::count(input.dims, *reduced, &Index::axis) > 0;
         });
}

/// A split of each piece of the result that its readers take apart, and in whole heads.
Split Proposals::splitForReaders(const TaskView &task, int64_t axis) const {
  const Axis &info = task.space.axes[axis];
  int64_t period = 0;
  int64_t head = 1;
  if (axis == task.space.resultAxes.back())
    for (const View *reader : readers_[task.results.front()])
      for (const std::vector<Factor> &factors : reader->axes)
        for (const Factor factor : factors)
          if (factor.stride > 0 && factor.stride < info.extent) {
            period = std::max(period, factor.extent * factor.stride);
            head = std::max(head, factor.stride);
          }
  if (period < ways_ || info.extent % period != 0)
    period = info.extent;
  for (const int64_t grain : {head > 1 ? head : info.grain, info.grain})
    if (period % grain == 0 && period / grain >= ways_)
      return Split::even(period, ways_, grain);
  return Split::even(period, ways_);
}

} // namespace quadrel::compiler
