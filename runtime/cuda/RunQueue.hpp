#pragma once

#include "runtime/cuda/Resources.hpp"

namespace quadrel::runtime {

/// The runs of one program that have been added to streams. They share an arena, so each follows
/// the one before. Its caller holds the program's lock, within a ContextScope.
class RunQueue {
public:
  /// Timing a run adds microseconds to it. So unless `timesEvery`, only the first few runs are
  /// timed, the first after each drain(), and then one in 64.
  explicit RunQueue(bool timesEvery) : timesEvery_(timesEvery) {}
  RunQueue(const RunQueue &) = delete;
  RunQueue &operator=(const RunQueue &) = delete;
  ~RunQueue();

  /// Calls `launch` to add a run to the stream, and returns the end of that run.
  std::shared_ptr<const Event> add(const Stream &stream, const std::function<void()> &launch);
  /// Waits for every run. Returns the time of the last that was timed, if any has been added since
  /// the last call.
  std::optional<double> drain();

private:
  bool timesEvery_;
  int64_t count_ = 0;
  std::shared_ptr<const Event> lastEnd_;
  Event timedStart_{true};
  std::shared_ptr<const Event> timedEnd_;
};

} // namespace quadrel::runtime
