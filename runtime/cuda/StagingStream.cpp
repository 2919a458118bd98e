#include "runtime/cuda/StagingStream.hpp"

#include "runtime/cuda/IdleList.hpp"

#include <cstring>
#include <utility>

namespace quadrel::runtime {

using namespace api;

std::shared_ptr<StagingStream> StagingStream::acquire(Handle context) {
  static auto *const idle = new IdleList<StagingStream>();
  std::shared_ptr<StagingStream> staging =
      idle->borrow(context, [] { return new StagingStream(); });
  // A download that failed has left destinations that are no longer there.
  for (Chunk &chunk : staging->chunks_)
    chunk.destination = {};
  return staging;
}

StagingStream::StagingStream() {
  void *bytes = nullptr;
  check(driver().cuMemAllocHost_v2(&bytes, chunks_.size() * chunkBytes), "pin host memory");
  pinned_ = {bytes, driver().cuMemFreeHost};
}

std::byte *StagingStream::bytesOf(size_t chunk) const {
  return static_cast<std::byte *>(pinned_.get()) + (chunk * chunkBytes);
}

size_t StagingStream::nextChunk() {
  const size_t index = std::exchange(next_, (next_ + 1) % chunks_.size());
  Chunk &chunk = chunks_[index];
  chunk.copied.synchronize();
  const std::span<std::byte> destination = std::exchange(chunk.destination, {});
  std::copy_n(bytesOf(index), destination.size(), destination.begin());
  return index;
}

void StagingStream::upload(DevicePointer to, std::string_view from) {
  for (int64_t done = 0; done < std::ssize(from); done += chunkBytes) {
    const int64_t bytes = std::min(chunkBytes, std::ssize(from) - done);
    const size_t chunk = nextChunk();
    std::memcpy(bytesOf(chunk), from.data() + done, bytes);
    check(driver().cuMemcpyHtoDAsync_v2(to + done, bytesOf(chunk), bytes, stream.handle()),
          "copy to the GPU");
    chunks_[chunk].copied.record(stream);
  }
}

void StagingStream::download(std::span<Array> arrays, std::span<const DevicePointer> from) {
  for (size_t i = 0; i < arrays.size(); ++i)
    for (int64_t done = 0; from[i] != 0 && done < arrays[i].byteSize(); done += chunkBytes) {
      const size_t bytes = std::min(chunkBytes, arrays[i].byteSize() - done);
      const size_t chunk = nextChunk();
      check(driver().cuMemcpyDtoHAsync_v2(bytesOf(chunk), from[i] + done, bytes, stream.handle()),
            "copy from the GPU");
      chunks_[chunk].copied.record(stream);
      chunks_[chunk].destination = {arrays[i].data() + done, bytes};
    }
  for (size_t i = 0; i < chunks_.size(); ++i)
    nextChunk();
  stream.synchronize();
}

} // namespace quadrel::runtime
