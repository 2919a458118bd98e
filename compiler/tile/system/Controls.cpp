#include "compiler/tile/system/Controls.hpp"

#include <algorithm>
#include <unordered_map>

namespace quadrel::compiler {
namespace {

/// A nest of loops is assumed to take no more trips than this, so that its bytes can be counted.
constexpr int64_t mostAssumedTrips = int64_t{1} << 24;

bool beginsControl(const Task &task) {
  return task.kind == Task::Kind::Loop || task.kind == Task::Kind::Branch;
}

/// For each task, itself; or the End of the outermost control that holds it and begins after the
/// first task.
std::vector<size_t> endsOf(const std::vector<Task> &tasks) {
  std::vector<size_t> ends(tasks.size());
  int64_t depth = 0;
  for (size_t index = tasks.size(); index-- > 1;) {
    ends[index] = depth == 0 ? index : ends[index + 1];
    depth += int64_t{tasks[index].kind == Task::Kind::End} - int64_t{beginsControl(tasks[index])};
  }
  return ends;
}

} // namespace

void noteNesting(std::vector<Task> &tasks) {
  Axes times{1};
  for (Task &task : tasks) {
    task.nesting.depth = std::ssize(times) - 1;
    task.nesting.times = times.back();
    if (beginsControl(task)) {
      task.assumedTrips = std::min(task.assumedTrips, mostAssumedTrips / task.nesting.times);
      times.push_back(task.nesting.times * std::max<int64_t>(task.assumedTrips, 1));
    } else if (task.kind == Task::Kind::End) {
      times.pop_back();
    }
  }
}

void insertEarly(std::vector<Task> overwrites, size_t first, TaskGraph &graph) {
  const auto start = graph.tasks.begin() + static_cast<int64_t>(first);
  std::vector<Task> earlier(std::make_move_iterator(start),
                            std::make_move_iterator(graph.tasks.end()));
  graph.tasks.erase(start, graph.tasks.end());

  // For each tensor, the task that makes it; for one with homes, the last that uses it.
  std::unordered_map<TensorId, size_t> ready;
  const std::vector<size_t> ends = endsOf(earlier);
  for (size_t index = 0; index < earlier.size(); ++index) {
    const Task &task = earlier[index];
    for (const TensorId tensor : task.reads)
      if (graph.tensors[tensor].hasHomes())
        ready[tensor] = ends[index];
    for (const TensorId tensor : task.results)
      ready[tensor] = ends[index];
    if (task.kind != Task::Kind::Compute)
      ready[task.subject] = ends[index];
  }

  std::vector<std::vector<Task>> following(earlier.size());
  for (Task &task : overwrites)
    following[std::max(ready[task.subject], ready[task.reads.front()])].push_back(std::move(task));
  for (size_t index = 0; index < earlier.size(); ++index) {
    graph.tasks.push_back(std::move(earlier[index]));
    std::ranges::move(following[index], std::back_inserter(graph.tasks));
  }
}

} // namespace quadrel::compiler
