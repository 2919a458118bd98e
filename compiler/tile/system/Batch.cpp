#include "compiler/tile/system/Batch.hpp"

#include <map>

namespace quadrel::compiler {
namespace {

/// For each tensor that has samples, the axis of its frame along which they lie.
using SampleAxes = std::map<TensorId, int64_t>;

/// The proof looks at each sample in turn, so a larger batch is taken in groups.
constexpr int64_t mostSamples = 4096;

bool keepsSamplesApart(const TaskGraph &graph, const Task &task, int64_t axis, const Batch &batch,
                       const SampleAxes &sampleAxes) {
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

int64_t likelyRows(const TaskGraph &graph) {
  std::pair<int64_t, int64_t> largest{0, 1};
  for (const TaskTensor &tensor : graph.tensors) {
    if (tensor.kind == TaskTensor::Kind::State)
      return 1;
    if (tensor.kind == TaskTensor::Kind::Input && !tensor.frame().empty())
      largest = std::max(largest, {tensor.info.type.size(), tensor.frame().front()});
  }
  return largest.second;
}

} // namespace

Box Batch::windowOf(const TaskGraph &graph, size_t task, int64_t first, int64_t last) const {
  Box window = Box::whole(graph.tasks[task].space.extents());
  if (size > 1 && axes[task] != Index::none) {
    const int64_t extent = window.high[axes[task]];
    window.low[axes[task]] = first * extentOfSample(extent);
    window.high[axes[task]] = std::min(last * extentOfSample(extent), extent);
  }
  return window;
}

Batch findBatch(const TaskGraph &graph) {
  const int64_t rows = likelyRows(graph);
  if (rows == 1)
    return {};
  Batch batch{.size = ceilDiv(rows, ceilDiv(rows, mostSamples)), .rows = rows};
  SampleAxes sampleAxes;
  for (TensorId id = 0; id < std::ssize(graph.tensors); ++id)
    if (const TaskTensor &tensor = graph.tensors[id]; tensor.kind == TaskTensor::Kind::Input &&
                                                      !tensor.frame().empty() &&
                                                      tensor.frame().front() == rows)
      sampleAxes[id] = 0;
  for (const Task &task : graph.tasks) {
    if (task.kind == Task::Kind::Control)
      return {};
    if (std::ranges::none_of(task.reads, [&](TensorId id) { return sampleAxes.contains(id); })) {
      batch.axes.push_back(Index::none);
      continue;
    }
    const Axes &candidates = task.space.resultAxes;
    const auto found = std::ranges::find_if(candidates, [&](int64_t axis) {
      return keepsSamplesApart(graph, task, axis, batch, sampleAxes);
    });
    if (found == candidates.end())
      return {};
    batch.axes.push_back(*found);
    for (const TensorId result : task.results)
      sampleAxes[result] = found - candidates.begin();
  }
  return batch;
}

} // namespace quadrel::compiler
