// Owners of the driver's objects. Each is made and destroyed within a ContextScope.
#pragma once

#include "lib/support/Types.hpp"
#include "quadrel/Error.hpp"
#include "runtime/cuda/api/Driver.hpp"

#include <functional>
#include <optional>

namespace quadrel::runtime {

using api::DevicePointer;
using api::Handle;

/// A handle, and the library's function that destroys it.
using Owned = std::unique_ptr<void, int (*)(Handle)>;

/// An address on the GPU, as the libraries take it.
inline void *asPointer(DevicePointer address) {
  return reinterpret_cast<void *>(address); // NOLINT(performance-no-int-to-ptr)
}
inline DevicePointer addressOf(const void *pointer) {
  return reinterpret_cast<DevicePointer>(pointer);
}

inline bool overlap(DevicePointer a, int64_t aBytes, DevicePointer b, int64_t bBytes) {
  return a < b + bBytes && b < a + aBytes;
}

/// A GPU's primary context, which other libraries in the process share. It is never released.
Handle primaryContext(int ordinal);

/// Makes a context this thread's current one for a while. Meanwhile the thread may allocate and
/// wait even though a caller is capturing a CUDA graph, on this thread or another.
class ContextScope {
public:
  explicit ContextScope(Handle context) noexcept;
  ContextScope(const ContextScope &) = delete;
  ContextScope &operator=(const ContextScope &) = delete;
  ~ContextScope();

private:
  bool pushed_;
  int captureMode_ = api::CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Waits for the work on every stream of the current context.
void synchronizeContext();

class OutOfGpuMemory : public DeviceError {
public:
  using DeviceError::DeviceError;
};

class Memory {
public:
  Memory() = default;
  /// `purpose` completes the error "cannot allocate N MiB for ...".
  Memory(int64_t bytes, std::string_view purpose);
  /// The host's pinned memory, which the GPU reads and writes at the same address.
  static Memory pinned(int64_t bytes);

  DevicePointer address() const { return addressOf(memory_.get()); }

private:
  Owned memory_{nullptr, nullptr};
};

class Event;

/// A queue of work.
class Stream {
public:
  /// A new one, which does not wait for the legacy default stream.
  Stream();
  /// Refers to a caller's.
  explicit Stream(std::uintptr_t handle);

  Handle handle() const { return stream_.get(); }
  /// Unlike a handle, it is never used again for another stream. The stream must not be capturing.
  uint64_t id() const;
  /// Set while the stream's work goes into a graph.
  std::optional<uint64_t> captureId() const;
  /// That graph, and the nodes that the stream's next work would follow.
  struct CapturePoint {
    Handle graph = nullptr;
    std::vector<Handle> nodes;
  };
  CapturePoint capturePoint() const;

  void synchronize() const;
  /// Holds back later work until the event has happened.
  void await(const Event &event) const;
  /// These two wait for the copy.
  void upload(DevicePointer to, const void *from, int64_t bytes) const;
  void download(void *to, DevicePointer from, int64_t bytes) const;
  void copy(DevicePointer to, DevicePointer from, int64_t bytes) const;
  void fill(DevicePointer to, std::uint8_t byte, int64_t bytes) const;
  /// The GPU's time for the work that each call of `enqueue(i)` adds, for i below `count`.
  std::vector<double> secondsOf(int64_t count, const std::function<void(int64_t)> &enqueue) const;

private:
  Owned stream_{nullptr, nullptr};
};

/// A point in a stream. One that was never recorded has happened.
class Event {
public:
  explicit Event(bool isTimed = false);

  Handle handle() const { return event_.get(); }
  void record(const Stream &stream) const;
  /// Has each launch of the graph that the stream is capturing record it.
  void recordAtEachLaunch(const Stream &stream) const;
  /// It must be timed.
  bool wasRecorded() const;
  /// True also if the GPU has failed.
  bool hasHappened() const;
  void synchronize() const;
  /// Waits for it. Both must be timed.
  double secondsSince(const Event &start) const;

private:
  Owned event_{nullptr, nullptr};
};

} // namespace quadrel::runtime
