#pragma once

#include "runtime/cuda/Resources.hpp"

namespace quadrel::runtime {

/// What must stay alive for as long as the GPU may use it.
struct Retained {
  std::vector<std::shared_ptr<const void>> objects;
  /// Of the tensors among the objects.
  int64_t bytes = 0;
  /// Set if the run's end is marked in its stream already.
  std::shared_ptr<const Event> end;
};

/// The end of a run on a caller's stream. It keeps no handle of the stream, which the caller may
/// destroy. A run lives until releaseFinishedRuns() finds that it has finished or, if it was
/// captured, that the caller has destroyed the graph. So refer to it weakly: expired means over.
class QueuedRun {
public:
  /// Marks the end of what has been added to the stream. If the host is far ahead, so that the
  /// stream's runs retain much memory, it waits for the oldest.
  static std::shared_ptr<const QueuedRun> mark(Handle context, const Stream &stream,
                                               Retained retained);

  QueuedRun(Handle context, const Stream &stream, Retained retained);
  QueuedRun(const QueuedRun &) = delete;
  QueuedRun &operator=(const QueuedRun &) = delete;
  ~QueuedRun();

  bool isCaptured() const { return capture_.has_value(); }
  /// Whether it was captured in a graph that has not been launched yet.
  bool awaitsLaunch() const;
  bool hasFinished() const;
  int64_t retainedBytes() const { return retained_.bytes; }

  /// For a captured run, these two wait for the graph's latest launch.
  void wait() const;
  void holdBack(const Stream &stream) const;

private:
  Handle context_;
  std::optional<uint64_t> capture_;
  std::shared_ptr<const Event> finished_;
  /// Orders the other streams of the same capture.
  std::optional<Event> captured_;
  Retained retained_;
};

/// Destroys the runs that are over. That calls the deleters of other libraries' tensors, which may
/// need Python's lock, so the caller should hold no lock of a device or an array.
void releaseFinishedRuns();

} // namespace quadrel::runtime
