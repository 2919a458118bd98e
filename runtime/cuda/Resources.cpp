#include "runtime/cuda/Resources.hpp"

#include "lib/support/Fail.hpp"
#include "runtime/cuda/Pool.hpp"

#include <map>
#include <mutex>

namespace quadrel::runtime {

using namespace api;

Handle primaryContext(int ordinal) {
  static std::mutex mutex;
  static std::map<int, Handle> contexts;
  const std::scoped_lock lock(mutex);
  Handle &context = contexts[ordinal];
  if (context == nullptr) {
    int device = 0;
    check(driver().cuDeviceGet(&device, ordinal), "find the GPU");
    check(driver().cuDevicePrimaryCtxRetain(&context, device), "start the GPU");
  }
  return context;
}

ContextScope::ContextScope(Handle context) noexcept
    : pushed_(driver().cuCtxPushCurrent_v2(context) == 0) {
  driver().cuThreadExchangeStreamCaptureMode(&captureMode_);
}

ContextScope::~ContextScope() {
  driver().cuThreadExchangeStreamCaptureMode(&captureMode_);
  Handle context = nullptr;
  if (pushed_)
    driver().cuCtxPopCurrent_v2(&context);
}

void synchronizeContext() {
  // cuCtxSynchronize would ruin every capture that is under way, in any thread. Freeing memory
  // waits for the same work, and leaves captures alone.
  const Memory freedAtOnce(1, "a wait");
}

Memory::Memory(int64_t bytes, std::string_view purpose) {
  if (bytes == 0)
    return;
  DevicePointer address = 0;
  int status = driver().cuMemAlloc_v2(&address, bytes);
  if (status == CUDA_ERROR_OUT_OF_MEMORY && emptyPool())
    status = driver().cuMemAlloc_v2(&address, bytes);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) {
    size_t free = 0;
    size_t total = 0;
    driver().cuMemGetInfo_v2(&free, &total);
    fail<OutOfGpuMemory>(
        "the GPU is out of memory: cannot allocate {} MiB for {}, with {} of {} free",
        ceilDiv(bytes, 1 << 20), purpose, free >> 20, total >> 20);
  }
  check(status, "allocate GPU memory");
  memory_ = {asPointer(address),
             [](Handle memory) { return driver().cuMemFree_v2(addressOf(memory)); }};
}

Memory Memory::pinned(int64_t bytes) {
  void *address = nullptr;
  check(driver().cuMemAllocHost_v2(&address, bytes), "pin host memory for a weight");
  Memory memory;
  memory.memory_ = {address, driver().cuMemFreeHost};
  return memory;
}

Stream::Stream() {
  Handle stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  stream_ = {stream, driver().cuStreamDestroy_v2};
}

Stream::Stream(std::uintptr_t handle)
    : stream_(asPointer(handle == legacyStream ? 0 : handle), [](Handle) { return 0; }) {}

uint64_t Stream::id() const {
  unsigned long long id = 0;
  check(driver().cuStreamGetId(handle(), &id), "use the stream");
  return id;
}

std::optional<uint64_t> Stream::captureId() const {
  // The default stream cannot be captured, and asking it fails while a blocking stream is.
  if (handle() == nullptr)
    return std::nullopt;
  int status = 0;
  uint64_t id = 0;
  check(driver().cuStreamGetCaptureInfo_v3(handle(), &status, &id, nullptr, nullptr, nullptr,
                                           nullptr),
        "use the stream");
  return status == CU_STREAM_CAPTURE_STATUS_NONE ? std::nullopt : std::optional(id);
}

Stream::CapturePoint Stream::capturePoint() const {
  int status = 0;
  Handle graph = nullptr;
  const Handle *nodes = nullptr;
  const EdgeData *edges = nullptr;
  size_t count = 0;
  check(driver().cuStreamGetCaptureInfo_v3(handle(), &status, nullptr, &graph, &nodes, &edges,
                                           &count),
        "capture a CUDA graph");
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
    fail<DeviceError>("cannot capture a CUDA graph: an earlier call has ruined the capture");
  return {graph, {nodes, nodes + count}};
}

void Stream::await(const Event &event) const {
  check(driver().cuStreamWaitEvent(handle(), event.handle(), 0), "order work on the GPU");
}

void Stream::synchronize() const {
  check(driver().cuStreamSynchronize(handle()), "finish work on the GPU");
}

void Stream::upload(DevicePointer to, const void *from, int64_t bytes) const {
  check(driver().cuMemcpyHtoDAsync_v2(to, from, bytes, handle()), "copy to the GPU");
  synchronize();
}

void Stream::download(void *to, DevicePointer from, int64_t bytes) const {
  check(driver().cuMemcpyDtoHAsync_v2(to, from, bytes, handle()), "copy from the GPU");
  synchronize();
}

void Stream::copy(DevicePointer to, DevicePointer from, int64_t bytes) const {
  check(driver().cuMemcpyDtoDAsync_v2(to, from, bytes, handle()), "copy on the GPU");
}

void Stream::fill(DevicePointer to, std::uint8_t byte, int64_t bytes) const {
  check(driver().cuMemsetD8Async(to, byte, bytes, handle()), "fill GPU memory");
}

std::vector<double> Stream::secondsOf(int64_t count,
                                      const std::function<void(int64_t)> &enqueue) const {
  std::vector<Event> events;
  for (int64_t i = 0; i <= count; ++i)
    events.emplace_back(true);
  for (int64_t i = 0; i <= count; ++i) {
    events[i].record(*this);
    if (i < count)
      enqueue(i);
  }
  std::vector<double> seconds(count);
  for (int64_t i = 0; i < count; ++i)
    seconds[i] = events[i + 1].secondsSince(events[i]);
  return seconds;
}

Event::Event(bool isTimed) {
  Handle event = nullptr;
  check(driver().cuEventCreate(&event, isTimed ? 0 : CU_EVENT_DISABLE_TIMING), "create an event");
  event_ = {event, driver().cuEventDestroy_v2};
}

void Event::record(const Stream &stream) const {
  check(driver().cuEventRecord(handle(), stream.handle()), "order work on the GPU");
}

void Event::recordAtEachLaunch(const Stream &stream) const {
  check(driver().cuEventRecordWithFlags(handle(), stream.handle(), CU_EVENT_RECORD_EXTERNAL),
        "order work on the GPU");
}

bool Event::wasRecorded() const {
  float milliseconds = 0;
  return driver().cuEventElapsedTime(&milliseconds, handle(), handle()) !=
         CUDA_ERROR_INVALID_HANDLE;
}

bool Event::hasHappened() const { return driver().cuEventQuery(handle()) != CUDA_ERROR_NOT_READY; }

void Event::synchronize() const {
  check(driver().cuEventSynchronize(handle()), "finish work on the GPU");
}

double Event::secondsSince(const Event &start) const {
  synchronize();
  float milliseconds = 0;
  check(driver().cuEventElapsedTime(&milliseconds, start.handle(), handle()),
        "time work on the GPU");
  return 1e-3 * milliseconds;
}

} // namespace quadrel::runtime
