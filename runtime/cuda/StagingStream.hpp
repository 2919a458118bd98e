#pragma once

#include "quadrel/Array.hpp"
#include "runtime/cuda/Resources.hpp"

#include <array>

namespace quadrel::runtime {

/// A stream with pinned memory through which to copy. Each call from the host has one to itself,
/// so that its copies overlap the kernels of other calls. The memory is a ring of chunks: the host
/// fills or empties one while the GPU works on the others.
class StagingStream {
public:
  /// One that is idle or new. It is kept for another call once it is let go.
  static std::shared_ptr<StagingStream> acquire(Handle context);

  StagingStream();

  /// Returns once the bytes have been read, which may be before they arrive.
  void upload(DevicePointer to, std::string_view from);
  /// Fills each array from its address, unless that is 0, and waits.
  void download(std::span<Array> arrays, std::span<const DevicePointer> from);

  Stream stream;

private:
  static constexpr int64_t chunkBytes = int64_t{1} << 20;

  struct Chunk {
    Event copied;
    /// Where its bytes go once they have arrived.
    std::span<std::byte> destination;
  };

  /// Waits for the next chunk, passes on what it holds, and returns its index.
  size_t nextChunk();
  std::byte *bytesOf(size_t chunk) const;

  std::array<Chunk, 4> chunks_;
  size_t next_ = 0;
  Owned pinned_{nullptr, nullptr};
};

} // namespace quadrel::runtime
