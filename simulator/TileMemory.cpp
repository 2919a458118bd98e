#include "simulator/TileMemory.hpp"

#include "lib/tile/Listed.hpp"
#include "simulator/Addresses.hpp"

#include <cstring>
#include <numeric>

namespace quadrel::simulator {
namespace {

constexpr int64_t cacheLine = 64;
constexpr int64_t leastHugeBytes = 8 << 20;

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

/// Tiles lie an odd number of cache lines apart, or one address on all of them would share a set.
/// The spare line also keeps a codelet's last vector from reaching into the next tile.
int64_t strideFor(int64_t bytes) { return roundUp(bytes, 2 * cacheLine) + cacheLine; }

} // namespace

TileMemory::TileMemory(const tile::Program &program, bool guardPages)
    : program_(program), apart_(program.buffers.size()) {
  const std::string purpose = "the tiles of " + program.target.name;
  if (guardPages) {
    tiles_ = mapGuarded(program.target.tiles, usedBytes(program), purpose, pages_);
    return;
  }
  if (weightsStandClear(program)) {
    mapApart(purpose);
    return;
  }
  const int64_t stride = strideFor(usedBytes(program));
  tiles_ = {pages_.emplace(stride * program.target.tiles, purpose).data(), stride};
}

void TileMemory::mapApart(const std::string &purpose) {
  const Axes tops = temporaryTopsOf(program_);
  const int64_t stride = strideFor(tops.front());
  const int64_t mapped = stride * program_.target.tiles;
  // Huge pages spare an exchange a TLB miss for each message, but back all of every tile at once.
  const int64_t used = std::reduce(tops.begin(), tops.end());
  const bool areHuge = used >= leastHugeBytes && 2 * used > mapped;
  tiles_ = {pages_.emplace(mapped, purpose, areHuge).data(), stride};

  std::vector<std::pair<size_t, int64_t>> starts;
  int64_t end = 0;
  for (size_t id = 0; id < program_.buffers.size(); ++id)
    if (const tile::Buffer &buffer = program_.buffers[id]; buffer.residence && !buffer.isHome()) {
      starts.emplace_back(id, end);
      end += roundUp(buffer.blockBytes() * buffer.layout.blocks(), cacheLine);
    }
  // The spare line is for a codelet's last vector.
  std::byte *base = weightPages_.emplace(end + cacheLine, purpose).data();
  for (const auto &[id, start] : starts)
    apart_[id] = {base + start, program_.buffers[id].blockBytes()};
}

void TileMemory::allowHugePages() const {
  if (weightPages_)
    weightPages_->allowHuge();
}

std::optional<Blocks> TileMemory::spacingOf(tile::BufferId buffer) const {
  const tile::Buffer &info = program_.buffers[buffer];
  if (liesApart(info))
    return apart_[buffer];
  return info.residence ? std::nullopt : std::optional(writable(buffer));
}

Blocks TileMemory::writable(tile::BufferId buffer) const {
  const tile::Buffer &info = program_.buffers[buffer];
  return info.isHome() ? apart_[buffer] : Blocks{tile(info.firstTile) + info.offset, tiles_.stride};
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
