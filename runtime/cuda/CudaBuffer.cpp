#include "runtime/cuda/CudaBuffer.hpp"

#include "runtime/cuda/GpuStorage.hpp"
#include "runtime/cuda/StagingStream.hpp"

namespace quadrel::runtime {
namespace {

/// The memory is not from the pool, which rounds sizes up and ties blocks to streams.
std::vector<GpuArray> zerosOf(std::span<const TensorType> types, int gpu) {
  constexpr int64_t alignment = 512;
  Axes offsets{0};
  for (const TensorType &type : types)
    offsets.push_back(offsets.back() + roundUp(type.byteSize(), alignment));
  Handle context = primaryContext(gpu);
  const ContextScope scope(context);
  const std::shared_ptr<const Memory> memory(new Memory(offsets.back(), "a buffer"),
                                             [context](const Memory *unused) {
                                               const ContextScope freeing(context);
                                               delete unused;
                                             });
  const std::shared_ptr<StagingStream> staging = StagingStream::acquire(context);
  staging->stream.fill(memory->address(), 0, offsets.back());
  staging->stream.synchronize();
  std::vector<GpuArray> arrays;
  arrays.reserve(types.size());
  for (const TensorType &type : types)
    arrays.push_back(
        GpuStorage::withoutStream({type.dtype, type.shape, gpu, 0,
                                   asPointer(memory->address() + offsets[arrays.size()]), memory}));
  return arrays;
}

} // namespace

CudaBuffer::CudaBuffer(const TensorType &type, int gpu)
    : CudaBuffer(zerosOf({&type, 1}, gpu).front()) {}

std::vector<std::shared_ptr<Buffer>> CudaBuffer::together(std::span<const TensorType> types,
                                                          int gpu) {
  std::vector<std::shared_ptr<Buffer>> buffers;
  for (GpuArray &array : zerosOf(types, gpu))
    buffers.push_back(std::make_shared<CudaBuffer>(std::move(array)));
  return buffers;
}

} // namespace quadrel::runtime
