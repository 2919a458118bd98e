#include "simulator/Buffer.hpp"

#include "lib/support/Fail.hpp"

#include <utility>

namespace quadrel::simulator {
namespace {

constexpr int64_t cacheLine = 64;

/// No two tiles share a cache line, and a codelet's last vector does not reach into the next tile.
int64_t strideOf(const Shard &shard) {
  const int64_t bytes = shard.layout().blockElements() * shard.home.load->elementBytes;
  return roundUp(bytes, cacheLine) + cacheLine;
}

int64_t bytesOf(const Shard &shard) { return strideOf(shard) * shard.layout().blocks(); }

void store(const Shard &shard, Blocks blocks, Array &array) {
  std::vector<const std::byte *> from(shard.layout().blocks());
  for (int64_t block = 0; block < std::ssize(from); ++block)
    from[block] = blocks[block];
  shard.home.store->pull(0, array.data(), from.data());
}

} // namespace

std::shared_ptr<runtime::Buffer> makeBuffer(TensorType type) {
  return std::make_shared<Buffer>(std::move(type));
}

ShardedArray::ShardedArray(std::vector<Shard> shards, runtime::Transport *job)
    : shards_(std::move(shards)), job_(job), pages_(shards_.size()) {
  for (size_t i = 0; i < shards_.size(); ++i)
    if (job_ == nullptr || shards_[i].rank == job_->rank())
      pages_[i].emplace(bytesOf(shards_[i]), "a buffer");
}

bool ShardedArray::matches(const std::vector<Shard> &shards) const {
  return std::ranges::equal(shards_, shards, [](const Shard &a, const Shard &b) {
    return a.chip == b.chip && a.rank == b.rank && a.home.isStreamed == b.home.isStreamed &&
           a.layout() == b.layout();
  });
}

Blocks ShardedArray::blocksOf(size_t shard) const {
  return {pages_[shard].value().data(), strideOf(shards_[shard])};
}

void ShardedArray::scatter(const Array &array) const {
  const std::byte *source = array.data();
  for (size_t i = 0; i < shards_.size(); ++i)
    for (int64_t block = 0; pages_[i] && block < shards_[i].layout().blocks(); ++block)
      shards_[i].home.load->pull(block, blocksOf(i)[block], &source);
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
    if (pages_[i])
      bytes.assign(blocksOf(i).base, blocksOf(i).base + bytesOf(shard));
    bytes = job_->broadcast(shard.rank, std::move(bytes), {"gather of a buffer", gathers_++});
    if (std::ssize(bytes) != bytesOf(shard))
      fail<DeviceError>("rank {} sent {} bytes of a buffer, where {} were due", shard.rank,
                        bytes.size(), bytesOf(shard));
    store(shard, {bytes.data(), strideOf(shard)}, array);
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
