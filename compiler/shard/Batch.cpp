#include "compiler/shard/Batch.hpp"

#include <map>

namespace quadrel::compiler {
namespace {

/// For each tensor that has samples, the axis of its frame along which they lie.
using SampleAxes = std::map<TensorId, int64_t>;

/// The proof looks at each sample in turn, so a larger batch is taken in groups.
constexpr int64_t mostSamples = 4096;

bool keepsSamplesApart(const Workload &graph, const TaskView &task, int64_t axis,
                       const Batch &batch, const SampleAxes &sampleAxes) {
  const Axis &info = task.space.axes[axis];
  if (info.role != Role::Parallel || info.extent % batch.rows != 0)
    return false;
  const Box whole = Box::whole(task.space.extents());
  for (int64_t sample = 0; sample < batch.size; ++sample)
    for (const auto &[tensor, box] :
         needsOf(task, whole.part(axis, batch.extentOfSample(info.extent), sample), graph.tensors))
      if (const auto found = sampleAxes.find(tensor); found != sampleAxes.end()) {
        const int64_t each = batch.extentOfSample(graph.tensors[tensor].frame()[found->second]);
        if (box.low[found->second] < sample * each || box.high[found->second] > (sample + 1) * each)
          return false;
      }
  return true;
}

Box samplesIn(const Batch &batch, const Shape &shape, int64_t axis, int64_t first, int64_t last) {
  Box box = Box::whole(shape);
  if (batch.size > 1 && axis != Index::none) {
    box.low[axis] = first * batch.extentOfSample(shape[axis]);
    box.high[axis] = std::min(last * batch.extentOfSample(shape[axis]), shape[axis]);
  }
  return box;
}

/// The axes along which a task's samples may lie. Those of a task that writes a parameter are also
/// the axes of that parameter's frame.
Axes candidatesOf(const Workload &graph, const TaskView &task, const Batch &batch) {
  Axes axes = task.space.resultAxes;
  if (task.kind == TaskKind::Select && batch.parameterAxes.contains(task.subject))
    std::erase_if(axes, [&](int64_t axis) { return axis != batch.parameterAxes.at(task.subject); });
  if (!task.writesSubject())
    return axes;
  if (const auto known = batch.parameterAxes.find(task.subject); known != batch.parameterAxes.end())
    return {known->second};
  std::erase_if(
      axes, [&](int64_t axis) { return axis >= std::ssize(graph.tensors[task.subject].frame()); });
  return axes;
}

/// Finds each task's axis, or returns false. A parameter to which samples are written joins
/// `parameterAxes`, which earlier tasks have then not been tried with.
bool findAxes(const Workload &graph, SampleAxes sampleAxes, Batch &batch) {
  sampleAxes.insert(batch.parameterAxes.begin(), batch.parameterAxes.end());
  const auto hasSamples = [&](TensorId id) { return sampleAxes.contains(id); };
  batch.axes.clear();
  batch.allowsMicroBatches = true;
  for (const TaskView &task : graph.tasks) {
    if (task.kind == TaskKind::Control ||
        (task.kind == TaskKind::Lookup && hasSamples(task.subject)))
      return false;
    if (std::ranges::none_of(task.reads, hasSamples) &&
        !(task.kind != TaskKind::Compute && hasSamples(task.subject))) {
      batch.axes.push_back(Index::none);
      if (task.writesSubject() && !graph.tensors[task.subject].isVariable)
        batch.allowsMicroBatches &= task.kind != TaskKind::Update && task.nesting.depth == 0;
      continue;
    }
    const Axes candidates = candidatesOf(graph, task, batch);
    const auto found = std::ranges::find_if(candidates, [&](int64_t axis) {
      return keepsSamplesApart(graph, task, axis, batch, sampleAxes);
    });
    if (found == candidates.end())
      return false;
    batch.axes.push_back(*found);
    if (task.writesSubject())
      sampleAxes[task.subject] = batch.parameterAxes[task.subject] = *found;
    for (const TensorId result : task.results)
      sampleAxes[result] =
          std::ranges::find(task.space.resultAxes, *found) - task.space.resultAxes.begin();
  }
  return true;
}

} // namespace

Box Batch::windowOf(const IterationSpace &space, size_t task, int64_t first, int64_t last) const {
  return samplesIn(*this, space.extents(), size > 1 ? axes[task] : Index::none, first, last);
}

Box Batch::partOf(const TaskTensors &tensors, TensorId parameter, int64_t first,
                  int64_t last) const {
  const auto axis = parameterAxes.find(parameter);
  return samplesIn(*this, tensors[parameter].frame(),
                   axis == parameterAxes.end() ? Index::none : axis->second, first, last);
}

int64_t batchRowsOf(const TaskTensors &tensors) {
  std::pair<int64_t, int64_t> largest{0, 1};
  for (const TaskTensor &tensor : tensors)
    if (tensor.kind == TaskTensor::Kind::Input && !tensor.frame().empty())
      largest = std::max(largest, {tensor.info.type.size(), tensor.frame().front()});
  return largest.second;
}

bool hasBatchRows(const TaskTensor &tensor, int64_t rows) {
  return tensor.kind == TaskTensor::Kind::Input && !tensor.frame().empty() &&
         tensor.frame().front() == rows;
}

Batch findBatch(const Workload &graph) {
  const int64_t rows = batchRowsOf(graph.tensors);
  if (rows == 1)
    return {};
  Batch batch{.size = ceilDiv(rows, ceilDiv(rows, mostSamples)), .rows = rows};
  SampleAxes sampleAxes;
  for (TensorId id = 0; id < std::ssize(graph.tensors); ++id)
    if (hasBatchRows(graph.tensors[id], rows))
      sampleAxes[id] = 0;
  // Each round follows samples through one more parameter that is written only from another.
  constexpr int mostRounds = 16;
  for (int round = 0; round < mostRounds; ++round) {
    const size_t known = batch.parameterAxes.size();
    if (!findAxes(graph, sampleAxes, batch))
      break;
    if (batch.parameterAxes.size() == known)
      return batch;
  }
  return {};
}

} // namespace quadrel::compiler
