#include "simulator/TileMemory.hpp"

#include "lib/tile/HostVectors.hpp"
#include "lib/tile/Listed.hpp"

#include <cstring>

namespace quadrel::simulator {
namespace {

constexpr int64_t leastHugeBytes = 4 << 20;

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

} // namespace

TileMemory::TileMemory(const tile::Program &program, bool guardPages, bool poisons)
    : program_(program),
      backing_(guardPages || poisons ? Backing::atAddresses(program) : Backing::of(program)),
      apart_(program.buffers.size()) {
  const std::string purpose = "the tiles of " + program.target.name;
  if (guardPages) {
    tiles_ = mapGuarded(program.target.tiles, usedBytes(program), purpose, pages_);
    return;
  }
  const int64_t stride = strideFor(usedBytes(program));
  tiles_ = {pages_.emplace(stride * program.target.tiles, purpose).data(), stride};
  // The spare line is for a codelet's last vector.
  weightPages_.emplace(backing_.weightBytes + tile::cacheLine, purpose);
  // Huge pages spare an exchange a TLB miss for each message.
  temporaryPages_.emplace(backing_.temporaryBytes, purpose,
                          backing_.temporaryBytes >= leastHugeBytes);
  for (size_t id = 0; id < apart_.size(); ++id) {
    const auto [kind, offset, step] = backing_.places[id];
    if (kind == Backing::Kind::Weight)
      apart_[id] = {weightPages_->data() + offset, step};
    else if (kind == Backing::Kind::Temporary)
      apart_[id] = {temporaryPages_->data() + offset, step};
  }
}

void TileMemory::allowHugePages() const {
  if (weightPages_)
    weightPages_->allowHuge();
}

std::optional<Blocks> TileMemory::spacingOf(tile::BufferId buffer) const {
  const tile::Buffer &info = program_.buffers[buffer];
  if (liesApart(buffer))
    return apart_[buffer];
  return info.residence ? std::nullopt : std::optional(writable(buffer));
}

Blocks TileMemory::writable(tile::BufferId buffer) const {
  const tile::Buffer &info = program_.buffers[buffer];
  return liesApart(buffer) ? apart_[buffer]
                           : Blocks{tile(info.firstTile) + info.offset, tiles_.stride};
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
