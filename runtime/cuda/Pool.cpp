#include "runtime/cuda/Pool.hpp"

#include <bit>
#include <list>
#include <map>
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
    for (auto entry = index_.lower_bound({bytes, 0});
         entry != index_.end() && entry->first.first == bytes; ++entry)
      if (const Block &block = *entry->second; block->context == context && !block->isShared &&
                                               (!block->stream || block->stream == stream))
        return remove(entry->second);
    return nullptr;
  }

  /// Makes the shared blocks fit for use again, if enough have gathered, besides one of `bytes`, to
  /// be worth a wait. Returns whether it did.
  bool reclaimShared(int64_t bytes, Handle context) {
    const auto isShared = [&](const Block &block) {
      return block->isShared && block->context == context;
    };
    std::vector<Block> shared;
    std::unique_lock lock(mutex_);
    int64_t total = 0;
    size_t count = 0;
    for (const Block &block : idle_)
      if (isShared(block)) {
        total += block->bytes;
        ++count;
      }
    if (total - bytes < leastRoom / 2 && count < leastBlocks / 4)
      return false;
    for (auto block = idle_.begin(); block != idle_.end();)
      if (const auto at = block++; isShared(*at))
        shared.push_back(remove(at));
    lock.unlock();
    synchronizeContext();
    lock.lock();
    for (Block &block : shared) {
      block->isShared = false;
      block->stream.reset();
      add(std::move(block));
    }
    return true;
  }

  void keep(Block block) {
    std::vector<Block> dropped;
    const std::scoped_lock lock(mutex_);
    add(std::move(block));
    const int64_t largest = index_.rbegin()->first.first;
    while (idleBytes_ > leastRoom + (2 * std::max(largest, runBytes_)) ||
           idle_.size() > leastBlocks + (2 * runBlocks_))
      dropped.push_back(remove(std::prev(idle_.end())));
  }

  void widen(int64_t bytes, size_t blocks) {
    const std::scoped_lock lock(mutex_);
    runBytes_ = std::max(runBytes_, bytes);
    runBlocks_ = std::max(runBlocks_, blocks);
  }

  std::list<Block> takeAll() {
    const std::scoped_lock lock(mutex_);
    index_.clear();
    idleBytes_ = 0;
    return std::exchange(idle_, {});
  }

private:
  static constexpr int64_t leastRoom = int64_t{128} << 20;
  static constexpr size_t leastBlocks = 1024;

  void add(Block block) {
    idleBytes_ += block->bytes;
    idle_.push_front(std::move(block));
    index_[{idle_.front()->bytes, idle_.front()->memory.address()}] = idle_.begin();
  }

  Block remove(std::list<Block>::iterator at) {
    Block block = std::move(*at);
    idle_.erase(at);
    index_.erase({block->bytes, block->memory.address()});
    idleBytes_ -= block->bytes;
    return block;
  }

  std::mutex mutex_;
  /// The most recently used comes first.
  std::list<Block> idle_;
  /// The same, by size and address.
  std::map<std::pair<int64_t, DevicePointer>, std::list<Block>::iterator> index_;
  int64_t idleBytes_ = 0;
  /// The most that the results of one run take.
  int64_t runBytes_ = 0;
  size_t runBlocks_ = 0;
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

void widenPool(int64_t bytes, size_t blocks) { pool().widen(bytes, blocks); }

bool emptyPool() { return !pool().takeAll().empty(); }

} // namespace quadrel::runtime
