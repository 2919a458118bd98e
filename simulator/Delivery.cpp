#include "simulator/Delivery.hpp"

#include <cstring>

namespace quadrel::simulator {
namespace {

/// A ring must stay well within a core's own cache.
constexpr int64_t mostRingBytes = 2 * Backing::mostTransientBytes;

/// An element's bits, repeated to fill a word.
uint64_t repeated(uint64_t bits, int64_t elementBytes) {
  for (int64_t width = elementBytes * 8; width < 64; width *= 2)
    bits |= bits << width;
  return bits;
}

void fillWords(std::byte *to, int64_t bytes, uint64_t word) {
  if (word == 0)
    std::memset(to, 0, bytes);
  else
    for (int64_t at = 0; at < bytes; at += sizeof word)
      std::memcpy(to + at, &word, sizeof word);
}

} // namespace

Delivery::Delivery(const tile::Program &program, const TileMemory &memory, tile::BufferId buffer)
    : program_(program), memory_(memory), id_(buffer),
      tiles_(program.buffers[buffer].layout.blocks()),
      blockBytes_(program.buffers[buffer].blockBytes()), blocks_(memory.writable(buffer)) {}

void Delivery::add(const tile::Fill &fill) {
  fillWord_ = repeated(fill.bits, program_.buffers[id_].elementBytes);
}

void Delivery::add(const tile::Copy &copy, FlatTransfers &flats) {
  const tile::Transfer *transfer = copy.transfer.get();
  if (const std::optional<Blocks> blocks = memory_.spacingOf(copy.from))
    sources_.push_back({transfer, &flats.of(*transfer, blocks->stride), {blocks->base}});
  else
    sources_.push_back({transfer, transfer, memory_.blocksOf(copy.from)});
}

int64_t Delivery::prepare(std::span<const std::int32_t> distances) {
  distances_ = distances;
  // Each piece of a concat reaches few tiles, so no tile should try them all.
  if (sources_.size() != 1) {
    sourcesOfTile_.resize(tiles_);
    for (size_t source = 0; source < sources_.size(); ++source)
      for (const tile::Share &share : sources_[source].transfer->receivers())
        sourcesOfTile_[share.block].push_back(source);
  }
  slotBytes_ = strideFor(blockBytes_);
  const int64_t mostSlots = memory_.isTransient(id_) ? mostRingBytes / slotBytes_ : 0;
  slots_ = std::min<int64_t>(mostSlots, 1);
  for (const int64_t distance : distances)
    if (distance < mostSlots)
      slots_ = std::max(slots_, distance + 1);
  return slots_ * slotBytes_;
}

int64_t Delivery::pull(int64_t tile, std::byte *block) const {
  if (slots_ == 0)
    prefetch(block, blockBytes_);
  if (fillWord_)
    fillWords(block, blockBytes_, *fillWord_);
  const auto pullFrom = [&](size_t source) {
    return sources_[source].pulled->pull(tile, block, sources_[source].blocks.data());
  };
  if (sources_.size() == 1)
    return pullFrom(0);
  int64_t bytes = 0;
  for (const size_t source : sourcesOfTile_[tile])
    bytes += pullFrom(source);
  return bytes;
}

int64_t Delivery::Receiver::receiveNext() {
  const Delivery &to = delivery_;
  const int64_t done = std::ssize(received_);
  const int64_t place = firstPlace_ + done;
  const int64_t tile = order_[place];
  slot_ = slot_ + 1 < to.slots_ ? slot_ + 1 : 0;
  const bool isInRing = to.slots_ > 0;
  block_ = isInRing ? ring_ + (slot_ * to.slotBytes_) : to.blocks_[tile];
  if (tile >= to.tiles_)
    return received_.emplace_back(0);

  // A block that is only filled is the vertices' to write, so no other tile's will do for it.
  const int64_t back = to.sources_.empty() ? 0 : to.distances_[place];
  if (back == 0 || back > done || (isInRing && back >= to.slots_))
    return received_.emplace_back(to.pull(tile, block_));
  // A tile that this thread has done got the same multicast, and still has it.
  const int64_t earlierSlot = slot_ - back + (back > slot_ ? to.slots_ : 0);
  std::memcpy(block_,
              isInRing ? ring_ + (earlierSlot * to.slotBytes_) : to.blocks_[order_[place - back]],
              to.blockBytes_);
  const int64_t bytes = received_[done - back];
  return received_.emplace_back(bytes);
}

} // namespace quadrel::simulator
