// GPU memory for inputs and outputs, kept for reuse so that a steady run allocates none.
#pragma once

#include "runtime/cuda/Resources.hpp"

#include <atomic>

namespace quadrel::runtime {

/// Work may still be queued on a block when it is let go, so it is reused only on its own stream.
struct PooledBlock {
  Memory memory;
  int64_t bytes = 0;
  Handle context = nullptr;
  /// The id of that stream. With none, no work is queued on it once it is let go.
  std::optional<uint64_t> stream;
  /// Set once another library has it, which may read it on any stream. It is then reused only after
  /// a wait for the whole GPU. Such blocks gather until one wait serves many.
  mutable std::atomic<bool> isShared = false;
};

/// Safe from many threads.
std::shared_ptr<const PooledBlock> pooledBlock(int64_t bytes, Handle context, const Stream &stream);
/// From now on it has room for the idle results of a run that gives this many bytes and blocks.
void widenPool(int64_t bytes, size_t blocks);
/// Frees every block that is not in use, and says whether there was one.
bool emptyPool();

} // namespace quadrel::runtime
