#include "compiler/tile/system/Fleeting.hpp"

namespace quadrel::compiler {

int64_t bytesOf(const std::vector<TensorBox> &boxes, const TaskTensors &tensors) {
  int64_t bytes = 0;
  for (const auto &[tensor, box] : boxes)
    bytes += tensors[tensor].bytesOf(box);
  return bytes;
}

Fleeting::Fleeting(const Scheme &scheme, const Budget &budget, const Target &target, int64_t first,
                   int64_t last, const TaskTensors &tensors)
    : tasks_(scheme.graph->tasks), tensors_(tensors) {
  if (!budget.streams)
    return;
  std::map<TensorId, std::vector<const Task *>> readers;
  for (const Task &task : tasks_) {
    markersBefore_.push_back(markersBefore_.back() + int64_t{task.isMarker()});
    for (const TensorId tensor : task.reads)
      readers[tensor].push_back(&task);
  }
  const auto isMutable = [&](TensorId id) { return tensors[id].kind == TaskTensor::Kind::Mutable; };
  for (size_t index = 0; index < tasks_.size(); ++index) {
    const Task &task = tasks_[index];
    if (task.kind != Task::Kind::Compute || task.results.size() != 1 || task.looksUpMatrices)
      continue;
    const TensorId result = task.results.front();
    const Box window = scheme.batch.windowOf(task.space, index, first, last);
    if (readers[result].size() == 1 && mayMakeFor(*readers[result].front(), task) &&
        tensors[result].outputs.empty() && std::ranges::none_of(task.reads, isMutable) &&
        bytesOf(resultsOf(task, window, tensors), tensors) >
            budget.held * target.tiles * scheme.sharding.ways &&
        (!task.space.reducedAxis() ||
         bytesOf(needsOf(task, window, tensors), tensors) <= budget.slice * target.tiles / 2))
      makers_[result] = &task;
  }
}

/// A maker must not move into a loop or a branch, nor past one. If it fills a variable it moves
/// to that variable's chips, which may have no home of what it reads.
bool Fleeting::mayMakeFor(const Task &reader, const Task &maker) const {
  const bool fillsVariable = reader.kind == Task::Kind::Overwrite &&
                             tensors_[reader.subject].isVariable && !readsHomes(maker);
  return (reader.kind == Task::Kind::Compute || fillsVariable) && !maker.isOnOneDevice &&
         markersBefore_[&reader - tasks_.data()] == markersBefore_[&maker - tasks_.data()];
}

/// Itself, or through the makers of its fleeting operands.
bool Fleeting::readsHomes(const Task &task) const {
  return std::ranges::any_of(task.reads, [&](TensorId id) {
    return tensors_[id].hasHomes() || (makers_.contains(id) && readsHomes(*makers_.at(id)));
  });
}

std::map<TensorId, Box> Fleeting::makingsFor(const std::vector<TensorBox> &needs) const {
  std::map<TensorId, Box> windows;
  for (const auto &[tensor, box] : needs) {
    if (!makers_.contains(tensor))
      continue;
    const Space &space = makers_.at(tensor)->space;
    Box window = Box::whole(space.extents());
    for (size_t dim = 0; dim < space.resultAxes.size(); ++dim)
      if (const int64_t axis = space.resultAxes[dim]; space.axes[axis].role == Role::Parallel) {
        window.low[axis] = box.low[dim];
        window.high[axis] = box.high[dim];
      }
    Box &all = windows.try_emplace(tensor, window).first->second;
    all = all.hull(window);
  }
  return windows;
}

int64_t Fleeting::bytesToHold(const Task &task, const Box &window) const {
  const std::vector<TensorBox> needs = needsOf(task, window, tensors_);
  int64_t bytes = bytesOf(needs, tensors_) + bytesOf(resultsOf(task, window, tensors_), tensors_) +
                  lookedUpBytes(task, window, tensors_);
  for (const auto &[tensor, making] : makingsFor(needs))
    bytes = std::max(bytes, bytesToHold(*makers_.at(tensor), making));
  return bytes;
}

} // namespace quadrel::compiler
