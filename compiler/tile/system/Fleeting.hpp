// A result that would spill to Streaming Memory, and has one reader, is never made whole. Each box
// of it is made just before the job that reads that box. Such a tensor is fleeting.
#pragma once

#include "compiler/tile/system/Homes.hpp"

namespace quadrel::compiler {

/// The fleeting tensors of one micro-batch, each with the task that makes it.
class Fleeting {
public:
  /// For the samples from `first` up to `last`. A scheme that does not stream has none.
  Fleeting(const Scheme &scheme, const Budget &budget, const Target &target, int64_t first,
           int64_t last, const TaskTensors &tensors);

  const std::map<TensorId, const Task *> &makers() const { return makers_; }
  /// Whether the task runs only as its reader needs it.
  bool isMadeBy(const Task &task) const {
    return !task.results.empty() && makers_.contains(task.results.front());
  }
  /// The windows of their makers that the fleeting tensors among a job's needs call for.
  std::map<TensorId, Box> makingsFor(const std::vector<TensorBox> &needs) const;
  /// The most that a chip holds at once for a window of a task, or for the makings before it.
  int64_t bytesToHold(const Task &task, const Box &window) const;

private:
  bool mayMakeFor(const Task &reader, const Task &maker) const;
  bool readsHomes(const Task &task) const;

  const std::vector<Task> &tasks_;
  const TaskTensors &tensors_;
  std::map<TensorId, const Task *> makers_;
  /// By task.
  Axes markersBefore_{0};
};

int64_t bytesOf(const std::vector<TensorBox> &boxes, const TaskTensors &tensors);

} // namespace quadrel::compiler
