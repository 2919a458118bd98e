#include "quadrel/GpuArray.hpp"

#include "lib/support/Fail.hpp"
#include "runtime/cuda/GpuStorage.hpp"

namespace quadrel {

using namespace runtime;

GpuArray::GpuArray(DType type, Shape shape, int gpu, GpuStream stream, void *data,
                   std::shared_ptr<const void> owner)
    : type_(type), shape_(std::move(shape)), gpu_(gpu),
      stream_(stream == api::legacyStream ? 0 : stream),
      storage_(std::make_shared<GpuStorage>(gpu, stream_, data, std::move(owner))) {
  int64_t bytes = 2 * sizeOf(type);
  for (const int64_t extent : shape_)
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes))
      fail("an array cannot have the shape {}", toString(shape_));
}

GpuArray::GpuArray(DType type, Shape shape, int gpu, GpuStream stream)
    : GpuArray(type, std::move(shape), gpu, stream, nullptr, nullptr) {
  storage_ = std::make_shared<GpuStorage>(gpu, stream_, byteSize());
}

int64_t GpuArray::byteSize() const { return elementCount(shape_) * sizeOf(type_); }

void *GpuArray::data() const { return storage_->expose(); }

void GpuArray::write(const Array &array) const {
  if (array.type() != type_ || array.shape() != shape_)
    fail("cannot copy {} to {} on the GPU", toString(TensorType{array.type(), array.shape()}),
         toString(TensorType{type_, shape_}));
  storage_->write(array);
}

Array GpuArray::read() const {
  Array array(type_, shape_);
  storage_->read(array);
  return array;
}

void GpuArray::wait() const { storage_->wait(); }

void GpuArray::share() const { storage_->share(); }

void GpuArray::shareWith(GpuStream other) const {
  const ContextScope scope(primaryContext(gpu_));
  storage_->raiseFaults();
  storage_->orderRead(Stream(other));
  share();
}

void synchronizeGpu(int gpu) {
  const ContextScope scope(primaryContext(gpu));
  synchronizeContext();
  releaseFinishedRuns();
}

} // namespace quadrel
