#include "simulator/Buffer.hpp"

#include "lib/support/Fail.hpp"
#include "lib/tile/HostVectors.hpp"

#include <unistd.h>
#include <utility>

namespace quadrel::simulator {
namespace {

using tile::cacheLine;

int64_t blockBytesOf(const Shard &shard) {
  return roundUp(shard.layout().blockElements() * shard.home.load->elementBytes,
                 tile::bufferAlignment);
}

Blocks mapBlocks(const Shard &shard, std::optional<Pages> &pages) {
  const int64_t count = shard.layout().blocks();
  if (shard.guardPages)
    return mapGuarded(count, blockBytesOf(shard), "the blocks of a buffer", pages);
  // No two tiles share a cache line, and a codelet's last vector does not reach into the next tile.
  const int64_t stride = roundUp(blockBytesOf(shard), cacheLine) + cacheLine;
  return {pages.emplace(stride * count, "a buffer").data(), stride};
}

void store(const Shard &shard, Blocks blocks, Array &array) {
  std::vector<const std::byte *> from(shard.layout().blocks());
  for (int64_t block = 0; block < std::ssize(from); ++block)
    from[block] = blocks[block];
  Array own = shard.portion.of(array, shard.layout().shape());
  shard.home.store->pull(0, own.data(), from.data());
  shard.portion.putBack(own, array);
}

} // namespace

Blocks mapGuarded(int64_t count, int64_t bytes, const std::string &purpose,
                  std::optional<Pages> &pages) {
  bytes += tile::vectorReach;
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t stride = roundUp(bytes, page) + page;
  std::byte *start = pages.emplace((stride * count) + page, purpose).data();
  for (int64_t block = 0; block <= count; ++block)
    if (mprotect(start + (block * stride), page, PROT_NONE) != 0)
      fail<DeviceError>("the host cannot put guard pages between {}", purpose);
  return {start + stride - bytes, stride};
}

std::shared_ptr<runtime::Buffer> makeBuffer(TensorType type) {
  return std::make_shared<Buffer>(std::move(type));
}

ShardedArray::ShardedArray(std::vector<Shard> shards, runtime::Transport *job)
    : shards_(std::move(shards)), job_(job), pages_(shards_.size()), blocks_(shards_.size()) {
  for (size_t i = 0; i < shards_.size(); ++i)
    if (job_ == nullptr || shards_[i].rank == job_->rank())
      blocks_[i] = mapBlocks(shards_[i], pages_[i]);
}

bool ShardedArray::matches(const std::vector<Shard> &shards) const {
  return std::ranges::equal(shards_, shards, [](const Shard &a, const Shard &b) {
    return a.chip == b.chip && a.rank == b.rank && a.home.isStreamed == b.home.isStreamed &&
           a.layout() == b.layout() && a.portion == b.portion;
  });
}

void ShardedArray::scatter(const Array &array) const {
  for (size_t i = 0; i < shards_.size(); ++i) {
    if (!pages_[i])
      continue;
    const Array own = shards_[i].portion.of(array, shards_[i].layout().shape());
    const std::byte *source = own.data();
    for (int64_t block = 0; block < shards_[i].layout().blocks(); ++block)
      shards_[i].home.load->pull(block, blocksOf(i)[block], &source);
  }
}

Array ShardedArray::gather(const TensorType &type) const {
  Array array(type.dtype, type.shape);
  for (size_t i = 0; i < shards_.size(); ++i) {
    const Shard &shard = shards_[i];
    if (job_ == nullptr) {
      store(shard, blocksOf(i), array);
      continue;
    }
    runtime::Transport::Bytes bytes;
    const int64_t each = blockBytesOf(shard);
    const int64_t due = each * shard.layout().blocks();
    for (int64_t block = 0; pages_[i] && block < shard.layout().blocks(); ++block)
      bytes.insert(bytes.end(), blocksOf(i)[block], blocksOf(i)[block] + each);
    bytes = job_->broadcast(shard.rank, std::move(bytes), {"gather of a buffer", gathers_++});
    if (std::ssize(bytes) != due)
      fail<DeviceError>("rank {} sent {} bytes of a buffer, where {} were due", shard.rank,
                        bytes.size(), due);
    store(shard, {bytes.data(), each}, array);
  }
  return array;
}

void Buffer::write(const Array &array) {
  if (const TensorType found{array.type(), array.shape()}; found != type())
    fail("a buffer of {} cannot take an array of {}", toString(type()), toString(found));
  if (sharded_)
    sharded_->scatter(array);
  else
    pending_ = array.clone();
}

Array Buffer::read() const {
  if (sharded_)
    return sharded_->gather(type());
  return pending_ ? pending_->clone() : Array(type().dtype, type().shape);
}

std::shared_ptr<const ShardedArray> Buffer::layOut(const std::vector<Shard> &shards,
                                                   runtime::Transport *job) {
  if (sharded_ && sharded_->matches(shards))
    return sharded_;
  auto next = std::make_shared<const ShardedArray>(shards, job);
  if (sharded_)
    next->scatter(read());
  else if (pending_)
    next->scatter(*pending_);
  pending_.reset();
  return sharded_ = std::move(next);
}

} // namespace quadrel::simulator
