// Errors that a run on a stream finds after its call has returned. A small kernel checks that
// integers are in range, and writes the one that is not to the host's memory, where a later call
// finds it. A run that has no error costs no copy and no wait.
#pragma once

#include "quadrel/GpuArray.hpp"
#include "runtime/cuda/Resources.hpp"

#include <atomic>
#include <mutex>

namespace quadrel::runtime {

class Site;
class QueuedRun;

/// Each element of `values`, an array of integers, must lie in [-bound, bound).
struct RangeCheck {
  GpuArray values;
  int64_t bound = 0;
  /// The error's message, for an element that does not.
  std::function<std::string(int64_t position, int64_t value)> explain;
};

/// What one run's checks have found so far.
class FaultRecord {
public:
  FaultRecord();

  /// Adds the checks to the stream. The fault that is found first is kept.
  void enqueue(Site &site, std::span<const RangeCheck> checks, const Stream &stream);
  /// The host's memory that the checks write, which the run must retain.
  std::shared_ptr<const void> memory() const { return slot_; }
  /// Call it once, before any other thread can see the record.
  void setRun(const std::shared_ptr<const QueuedRun> &run);

  /// The fault's message, if there is one. It then counts as reported. A captured run forgets it,
  /// so that the graph's next launch is judged afresh.
  std::optional<std::string> report();
  bool hasUnreportedFault() const;
  /// Whether there is nothing to report, and never will be.
  bool isSettled() const;

  /// Set once a result has gone to another library, whose waits Quadrel does not see.
  std::atomic<bool> isExported = false;

  struct Slot;

private:
  std::shared_ptr<Slot> slot_;
  std::vector<decltype(RangeCheck::explain)> explanations_;
  std::weak_ptr<const QueuedRun> run_;
  bool isCaptured_ = false;
  std::atomic<bool> isReported_ = false;
};

/// The records of a session's runs, so that no fault is lost with its results. Safe from many
/// threads.
class FaultLog {
public:
  void add(std::shared_ptr<FaultRecord> record);
  /// Throws an InputError for an unreported fault of a run whose results were dropped or exported.
  /// The faults of other runs are left to whoever waits for their results.
  void raise();

private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<FaultRecord>> records_;
};

} // namespace quadrel::runtime
