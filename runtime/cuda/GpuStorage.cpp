#include "runtime/cuda/GpuStorage.hpp"

#include "lib/support/Fail.hpp"
#include "runtime/cuda/StagingStream.hpp"

#include <algorithm>
#include <utility>

namespace quadrel::detail {

using namespace runtime;

GpuStorage::GpuStorage(int gpu, GpuStream stream, void *data, std::shared_ptr<const void> owner)
    : gpu_(gpu), stream_(stream), address_(addressOf(data)), owner_(std::move(owner)) {}

GpuStorage::GpuStorage(int gpu, GpuStream stream, int64_t bytes) : gpu_(gpu), stream_(stream) {
  Handle context = primaryContext(gpu);
  if (bytes == 0)
    return;
  const std::shared_ptr<const PooledBlock> block = pooledBlock(bytes, context, Stream(stream));
  address_ = block->memory.address();
  owner_ = block;
  block_ = block.get();
}

GpuStorage::~GpuStorage() {
  // A program may make no further call, and expects its inputs to be gone with its results.
  if (isResult_)
    releaseFinishedRuns();
}

GpuArray GpuStorage::newResult(DType type, Shape shape, int gpu, GpuStream stream) {
  GpuArray array(type, std::move(shape), gpu, stream);
  of(array).isResult_ = true;
  return array;
}

GpuArray GpuStorage::withoutStream(GpuArray array) {
  of(array).hasStream_ = false;
  return array;
}

void *GpuStorage::expose() {
  isExposed_ = true;
  return asPointer(address_);
}

void GpuStorage::share() {
  isExposed_ = true;
  if (block_ != nullptr)
    block_->isShared = true;
  const std::scoped_lock lock(mutex_);
  for (const std::shared_ptr<FaultRecord> &record : contents_.faults)
    record->isExported = true;
}

std::optional<Stream> GpuStorage::liveStream() const {
  if (!hasStream_ || (isResult_ && stream_ != 0))
    return std::nullopt;
  return Stream(stream_);
}

GpuStorage::Run GpuStorage::writer() const {
  const std::scoped_lock lock(mutex_);
  return contents_.writer.lock();
}

void GpuStorage::addEarlierRuns(std::set<Run> &runs, bool writes) const {
  const auto add = [&](const std::weak_ptr<const QueuedRun> &earlier) {
    if (Run run = earlier.lock())
      runs.insert(std::move(run));
  };
  const std::scoped_lock lock(mutex_);
  add(contents_.writer);
  std::ranges::for_each(capturedWriters_, add);
  if (writes)
    std::ranges::for_each(readers_, add);
}

void GpuStorage::order(const Stream &stream, bool writes) const {
  std::set<Run> runs;
  addEarlierRuns(runs, writes);
  for (const Run &run : runs)
    run->holdBack(stream);
  // A graph cannot depend on work outside it: whoever launches the graph orders that.
  if (const std::optional<Stream> own = liveStream();
      own && own->handle() != stream.handle() && own->captureId() == stream.captureId()) {
    const Event ready;
    ready.record(*own);
    stream.await(ready);
  }
}

void GpuStorage::orderRead(const Stream &stream) const { order(stream, false); }

void GpuStorage::orderWrite(const Stream &stream) const { order(stream, true); }

void GpuStorage::requireValues(const Stream &stream) const {
  if (const Run run = writer(); run && isResult_ && run->awaitsLaunch() && !stream.captureId())
    fail("the result of a captured run has no values until its CUDA graph is launched");
}

std::shared_ptr<const void> GpuStorage::ownerToRetain(const Stream &stream) const {
  const bool isReusedInOrder =
      block_ != nullptr && !stream.captureId() && block_->stream == stream.id();
  return isReusedInOrder ? nullptr : owner_;
}

void GpuStorage::noteRead(const Run &run) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(readers_, [](const auto &reader) { return reader.expired(); });
  readers_.push_back(run);
}

void GpuStorage::noteWrite(const Run &run, const Stream &stream, Faults faults,
                           const std::shared_ptr<FaultLog> &log) {
  if (const std::optional<Stream> own = liveStream();
      own && own->handle() != stream.handle() && own->captureId() == stream.captureId())
    run->holdBack(*own);
  const std::scoped_lock lock(mutex_);
  contents_ = {run, std::move(faults), log};
  std::erase_if(capturedWriters_, [](const auto &writer) { return writer.expired(); });
  if (run->isCaptured() && !hasStream_)
    capturedWriters_.push_back(run);
}

void GpuStorage::addFaultsTo(Faults &faults) const {
  const std::scoped_lock lock(mutex_);
  for (const std::shared_ptr<FaultRecord> &record : contents_.faults)
    if (!record->isSettled())
      faults.insert(record);
}

void GpuStorage::raiseFaults() const {
  const std::scoped_lock lock(mutex_);
  for (const std::shared_ptr<FaultRecord> &record : contents_.faults)
    if (const std::optional<std::string> message = record->report())
      fail("{}", *message);
}

void GpuStorage::waitForCaller() const {
  const std::optional<Stream> own = liveStream();
  if (own && !own->captureId())
    own->synchronize();
  else if (!own && isExposed_)
    synchronizeContext();
}

void GpuStorage::finishWait() const {
  releaseFinishedRuns();
  raiseFaults();
  std::unique_lock lock(mutex_);
  const std::shared_ptr<FaultLog> log = contents_.log.lock();
  lock.unlock();
  if (log)
    log->raise();
}

void GpuStorage::wait() const {
  const ContextScope scope(primaryContext(gpu_));
  std::set<Run> writers;
  addEarlierRuns(writers, false);
  for (const Run &run : std::exchange(writers, {}))
    run->wait();
  waitForCaller();
  finishWait();
}

void GpuStorage::read(Array &array) const {
  Handle context = primaryContext(gpu_);
  const ContextScope scope(context);
  const auto downloadOn = [&](const Stream &stream) {
    if (stream.captureId())
      fail("an array cannot be read while its stream is being captured");
    requireValues(stream);
    orderRead(stream);
    if (array.byteSize() > 0)
      stream.download(array.data(), address_, array.byteSize());
    else
      stream.synchronize();
  };
  if (const std::optional<Stream> own = liveStream()) {
    downloadOn(*own);
  } else {
    waitForCaller();
    downloadOn(StagingStream::acquire(context)->stream);
  }
  finishWait();
}

void GpuStorage::write(const Array &array) {
  Handle context = primaryContext(gpu_);
  const ContextScope scope(context);
  const auto uploadOn = [&](const Stream &stream) {
    orderWrite(stream);
    if (array.byteSize() > 0)
      stream.upload(address_, array.data(), array.byteSize());
  };
  if (const std::optional<Stream> own = liveStream(); own && !own->captureId()) {
    uploadOn(*own);
  } else {
    waitForCaller();
    uploadOn(StagingStream::acquire(context)->stream);
  }
  const std::scoped_lock lock(mutex_);
  contents_ = {};
}

void GpuStorage::queueWrite(const Array &array, GpuStream handle) {
  const ContextScope scope(primaryContext(gpu_));
  const Stream stream(handle);
  orderWrite(stream);
  // The driver stages memory that is not pinned before it returns.
  const Array pageable = array.clone();
  api::check(api::driver().cuMemcpyHtoDAsync_v2(address_, pageable.data(), array.byteSize(),
                                                stream.handle()),
             "copy to the GPU");
}

} // namespace quadrel::detail
