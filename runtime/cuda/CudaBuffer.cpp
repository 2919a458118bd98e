#include "runtime/cuda/CudaBuffer.hpp"

#include "runtime/cuda/GpuStorage.hpp"
#include "runtime/cuda/StagingStream.hpp"

namespace quadrel::runtime {
namespace {

/// The memory is not from the pool, which rounds sizes up and ties blocks to streams.
GpuArray zerosOf(const TensorType &type, int gpu) {
  Handle context = primaryContext(gpu);
  const ContextScope scope(context);
  const std::shared_ptr<const Memory> memory(new Memory(type.byteSize(), "a buffer"),
                                             [context](const Memory *unused) {
                                               const ContextScope freeing(context);
                                               delete unused;
                                             });
  const std::shared_ptr<StagingStream> staging = StagingStream::acquire(context);
  staging->stream.fill(memory->address(), 0, type.byteSize());
  staging->stream.synchronize();
  return GpuStorage::withoutStream(
      {type.dtype, type.shape, gpu, 0, asPointer(memory->address()), memory});
}

} // namespace

CudaBuffer::CudaBuffer(TensorType type, int gpu)
    : Buffer(std::move(type)), array_(zerosOf(this->type(), gpu)) {}

} // namespace quadrel::runtime
