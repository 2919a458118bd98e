#include "simulator/TileMemory.hpp"

#include <cstring>

namespace quadrel::simulator {
namespace {

constexpr int64_t cacheLine = 64;

/// The end of the highest buffer on any tile. Nothing above it is ever addressed.
int64_t usedBytes(const tile::Program &program) {
  int64_t top = 0;
  for (const tile::Buffer &buffer : program.buffers)
    top = std::max(top, buffer.blockBytes() + (buffer.residence
                                                   ? std::ranges::max(buffer.residence->addresses)
                                                   : buffer.offset));
  return top;
}

/// Huge pages spare an exchange a TLB miss for each message, but back all of every tile at once.
bool meritsHugePages(const tile::Program &program, int64_t bytes) {
  int64_t weights = 0;
  int64_t temporaries = 0;
  for (const tile::Buffer &buffer : program.buffers)
    (buffer.residence ? weights : temporaries) += buffer.blockBytes() * buffer.layout.blocks();
  return (weights + temporaries) * 4 > bytes;
}

} // namespace

// Tiles lie an odd number of cache lines apart, or one address on all of them would share a set.
// The spare line also keeps a codelet's last vector from reaching into the next tile.
TileMemory::TileMemory(const tile::Program &program)
    : program_(program), stride_(roundUp(usedBytes(program), 2 * cacheLine) + cacheLine) {
  base_ =
      pages_.emplace(stride_ * program.target.tiles, "the tiles of " + program.target.name).data();
}

void TileMemory::allowHugePages() const {
  if (pages_ && meritsHugePages(program_, stride_ * program_.target.tiles))
    pages_->allowHuge();
}

std::vector<std::byte *> TileMemory::blocksOf(tile::BufferId buffer) const {
  const tile::Buffer &info = program_.buffers[buffer];
  std::vector<std::byte *> blocks(info.layout.blocks());
  for (int64_t block = 0; block < std::ssize(blocks); ++block)
    blocks[block] = tile(info.tileOf(block)) + info.addressOf(block);
  return blocks;
}

void TileMemory::poison(tile::BufferId buffer) const {
  const int64_t bytes = program_.buffers[buffer].blockBytes();
  for (std::byte *block : blocksOf(buffer))
    std::memset(block, 0xff, bytes);
}

void TileMemory::poisonTemporaries() const {
  for (tile::BufferId id = 0; id < std::ssize(program_.buffers); ++id)
    if (!program_.buffers[id].residence)
      poison(id);
}

} // namespace quadrel::simulator
