#pragma once

#include "runtime/cuda/Faults.hpp"
#include "runtime/cuda/Pool.hpp"
#include "runtime/cuda/QueuedRun.hpp"

#include <set>

namespace quadrel::detail {

/// What the copies of a GpuArray share: its memory, and the runs that still read or write it. Safe
/// from many threads. Methods that take a stream are called within a ContextScope.
///
/// An array that the caller made is also ordered with its stream, which the caller keeps alive. A
/// run's result is ordered with runs alone, since it may outlive its stream, and so is a buffer.
class GpuStorage {
public:
  using Stream = runtime::Stream;
  using Run = std::shared_ptr<const runtime::QueuedRun>;
  using Faults = std::set<std::shared_ptr<runtime::FaultRecord>>;

  GpuStorage(int gpu, GpuStream stream, int64_t bytes);
  GpuStorage(int gpu, GpuStream stream, void *data, std::shared_ptr<const void> owner);
  GpuStorage(const GpuStorage &) = delete;
  GpuStorage &operator=(const GpuStorage &) = delete;
  ~GpuStorage();

  static GpuStorage &of(const GpuArray &array) { return *array.storage_; }
  /// An array for a run on `stream` to fill.
  static GpuArray newResult(DType type, Shape shape, int gpu, GpuStream stream);
  /// Makes a new array one that is ordered with runs alone.
  static GpuArray withoutStream(GpuArray array);

  runtime::DevicePointer address() const { return address_; }
  /// The address, for a caller who may queue work on it that Quadrel does not see.
  void *expose();
  /// Notes that any stream may be using the memory when it is let go.
  void share();

  /// Adds the runs that a read must follow, or that a write must.
  void addEarlierRuns(std::set<Run> &runs, bool writes) const;
  /// Holds a stream back until the values are ready.
  void orderRead(const Stream &stream) const;
  /// Holds it back until earlier runs have read them, too.
  void orderWrite(const Stream &stream) const;
  /// Throws an InputError for the result of a captured run that has not happened, unless `stream`
  /// is being captured too.
  void requireValues(const Stream &stream) const;
  /// What a run on that stream must retain so that the memory is not used again under it, or null.
  std::shared_ptr<const void> ownerToRetain(const Stream &stream) const;

  void noteRead(const Run &run);
  /// `faults` are those that would make the new values wrong.
  void noteWrite(const Run &run, const Stream &stream, Faults faults,
                 const std::shared_ptr<runtime::FaultLog> &log);
  /// Adds those that may yet have to be reported.
  void addFaultsTo(Faults &faults) const;
  /// Throws an InputError for a fault that has been found so far.
  void raiseFaults() const;

  /// As GpuArray's methods, for an array of the right size.
  void wait() const;
  void read(Array &array) const;
  void write(const Array &array);
  /// Adds the write of a few bytes to a stream, and does not wait for it.
  void queueWrite(const Array &array, GpuStream stream);

private:
  /// What is known of the present values.
  struct Contents {
    std::weak_ptr<const runtime::QueuedRun> writer;
    Faults faults;
    std::weak_ptr<runtime::FaultLog> log;
  };

  /// The array's stream, unless it may be gone. The default stream is never gone.
  std::optional<Stream> liveStream() const;
  Run writer() const;
  void order(const Stream &stream, bool writes) const;
  /// Waits for work on the array that is no run of Quadrel's.
  void waitForCaller() const;
  /// Lets go of finished runs, and raises the faults of this array and of its session's log.
  void finishWait() const;

  int gpu_;
  GpuStream stream_;
  bool isResult_ = false;
  bool hasStream_ = true;
  runtime::DevicePointer address_ = 0;
  std::shared_ptr<const void> owner_;
  /// The owner, if the memory is from the pool.
  const runtime::PooledBlock *block_ = nullptr;
  std::atomic<bool> isExposed_ = false;

  mutable std::mutex mutex_;
  Contents contents_;
  std::vector<std::weak_ptr<const runtime::QueuedRun>> readers_;
  /// Each launch of their graphs writes it again, whatever has written it since.
  std::vector<std::weak_ptr<const runtime::QueuedRun>> capturedWriters_;
};

} // namespace quadrel::detail

namespace quadrel::runtime {
using detail::GpuStorage;
}
