#include "simulator/TileMemory.hpp"

#include "lib/tile/Listed.hpp"

#include <cstring>

namespace quadrel::simulator {
namespace {

constexpr int64_t cacheLine = 64;

/// The end of the highest temporary or weight on any tile.
int64_t usedBytes(const tile::Program &program) {
  if (program.mapping)
    return program.target.tileBytes;
  int64_t top = 0;
  for (const tile::Buffer &buffer : program.buffers)
    if (!buffer.isHome())
      top = std::max(top, buffer.blockBytes() + (buffer.residence
                                                     ? std::ranges::max(buffer.residence->addresses)
                                                     : buffer.offset));
  return top;
}

/// Huge pages spare an exchange a TLB miss for each message, but back all of every tile at once.
bool meritsHugePages(const tile::Program &program, int64_t bytes) {
  int64_t touched = 0;
  for (const tile::Buffer &buffer : program.buffers)
    touched += buffer.isHome() ? 0 : buffer.blockBytes() * buffer.layout.blocks();
  return touched * 4 > bytes;
}

} // namespace

TileMemory::TileMemory(const tile::Program &program, bool guardPages)
    : program_(program), homes_(program.buffers.size()) {
  const std::string purpose = "the tiles of " + program.target.name;
  if (guardPages) {
    tiles_ = mapGuarded(program.target.tiles, usedBytes(program), purpose, pages_);
    return;
  }
  // Tiles lie an odd number of cache lines apart, or one address on all of them would share a set.
  // The spare line also keeps a codelet's last vector from reaching into the next tile.
  const int64_t stride = roundUp(usedBytes(program), 2 * cacheLine) + cacheLine;
  tiles_ = {pages_.emplace(stride * program.target.tiles, purpose).data(), stride};
}

void TileMemory::allowHugePages() const {
  if (pages_ && !program_.mapping &&
      meritsHugePages(program_, tiles_.stride * program_.target.tiles))
    pages_->allowHuge();
}

Blocks TileMemory::writable(tile::BufferId buffer) const {
  const tile::Buffer &info = program_.buffers[buffer];
  return info.isHome() ? homes_[buffer] : Blocks{tile(info.firstTile) + info.offset, tiles_.stride};
}

std::vector<std::byte *> TileMemory::blocksOf(tile::BufferId buffer) const {
  std::vector<std::byte *> blocks(program_.buffers[buffer].layout.blocks());
  for (int64_t block = 0; block < std::ssize(blocks); ++block)
    blocks[block] = blockOf(buffer, block);
  return blocks;
}

void TileMemory::poison(tile::BufferId buffer) const {
  const int64_t bytes = program_.buffers[buffer].blockBytes();
  for (std::byte *block : blocksOf(buffer))
    std::memset(block, 0xff, bytes);
}

void TileMemory::poisonTemporaries() const {
  for (tile::BufferId id = 0; id < std::ssize(program_.buffers); ++id)
    if (!program_.buffers[id].residence && !program_.buffers[id].isMapped)
      poison(id);
}

void TileMemory::poisonScratch() const {
  const tile::Mapping &mapping = *program_.mapping;
  for (int64_t index = 0; index < program_.target.tiles; ++index)
    std::memset(tile(index) + mapping.firstAddress[index], 0xff, mapping.scratchBytes[index]);
}

} // namespace quadrel::simulator
