#include "runtime/cuda/Pool.hpp"

#include <bit>
#include <list>
#include <mutex>
#include <utility>

namespace quadrel::runtime {
namespace {

/// Eight sizes between each power of two and the next, so that similar shapes share blocks.
int64_t roundedSize(int64_t bytes) {
  return roundUp(bytes, std::max<int64_t>(512, std::bit_floor(static_cast<uint64_t>(bytes)) / 8));
}

struct Free {
  void operator()(PooledBlock *block) const {
    const ContextScope scope(block->context);
    delete block;
  }
};
using Block = std::unique_ptr<PooledBlock, Free>;

class Pool {
public:
  /// The lowest that fits, so that like runs get like addresses.
  Block take(int64_t bytes, Handle context, std::optional<uint64_t> stream) {
    const std::scoped_lock lock(mutex_);
    auto best = idle_.end();
    for (auto block = idle_.begin(); block != idle_.end(); ++block)
      if ((*block)->bytes == bytes && (*block)->context == context && !(*block)->isShared &&
          (!(*block)->stream || (*block)->stream == stream) &&
          (best == idle_.end() || (*block)->memory.address() < (*best)->memory.address()))
        best = block;
    if (best == idle_.end())
      return nullptr;
    Block block = std::move(*best);
    idle_.erase(best);
    return block;
  }

  /// Makes the shared blocks fit for use again, if enough have gathered, besides one of `bytes`, to
  /// be worth a wait. Returns whether it did.
  bool reclaimShared(int64_t bytes, Handle context) {
    const auto isShared = [&](const Block &block) {
      return block->isShared && block->context == context;
    };
    std::list<Block> shared;
    std::unique_lock lock(mutex_);
    int64_t total = 0;
    size_t count = 0;
    for (const Block &block : idle_)
      if (isShared(block)) {
        total += block->bytes;
        ++count;
      }
    if (total - bytes < leastRoom / 2 && count < mostBlocks / 4)
      return false;
    for (auto block = idle_.begin(); block != idle_.end();)
      if (const auto at = block++; isShared(*at))
        shared.splice(shared.end(), idle_, at);
    lock.unlock();
    synchronizeContext();
    for (const Block &block : shared) {
      block->isShared = false;
      block->stream.reset();
    }
    lock.lock();
    idle_.splice(idle_.begin(), shared);
    return true;
  }

  void keep(Block block) {
    std::list<Block> dropped;
    const std::scoped_lock lock(mutex_);
    idle_.push_front(std::move(block));
    int64_t largest = 0;
    int64_t total = 0;
    for (const Block &idle : idle_) {
      largest = std::max(largest, idle->bytes);
      total += idle->bytes;
    }
    while (total > leastRoom + (2 * largest) || idle_.size() > mostBlocks) {
      total -= idle_.back()->bytes;
      dropped.splice(dropped.end(), idle_, std::prev(idle_.end()));
    }
  }

  std::list<Block> takeAll() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(idle_, {});
  }

private:
  static constexpr int64_t leastRoom = int64_t{128} << 20;
  static constexpr size_t mostBlocks = 1024;

  std::mutex mutex_;
  /// The most recently used comes first.
  std::list<Block> idle_;
};

/// It is never destroyed: at exit, the driver may be gone, or an array still alive.
Pool &pool() {
  static auto *const instance = new Pool();
  return *instance;
}

} // namespace

std::shared_ptr<const PooledBlock> pooledBlock(int64_t bytes, Handle context,
                                               const Stream &stream) {
  const ContextScope scope(context);
  bytes = roundedSize(bytes);
  // A graph may be launched on any stream, so it needs a block on which no work is queued.
  const std::optional<uint64_t> id = stream.captureId() ? std::nullopt : std::optional(stream.id());
  Block block = pool().take(bytes, context, id);
  if (!block && pool().reclaimShared(bytes, context))
    block = pool().take(bytes, context, id);
  if (!block)
    block.reset(new PooledBlock{{bytes, "an input or an output"}, bytes, context});
  block->stream = id;
  return {block.release(), [](PooledBlock *idle) { pool().keep(Block(idle)); }};
}

bool emptyPool() { return !pool().takeAll().empty(); }

} // namespace quadrel::runtime
