#pragma once

#include "simulator/Backing.hpp"
#include "simulator/Buffer.hpp"

namespace quadrel::simulator {

/// The memories of all the tiles. The host backs them only as far up as the program has temporaries
/// and weights. Above those lie its homes, for which a tile uses its own block of a bound buffer,
/// so that executables can share the bytes. A program that was mapped by hand uses both ends of a
/// tile, and the host backs the pages that it touches.
class TileMemory {
public:
  /// With `guardPages`, an access just past the part of a tile that is in use ends the process.
  /// With that or `poisons`, every buffer is at its address, and otherwise as Backing chooses.
  TileMemory(const tile::Program &program, bool guardPages, bool poisons = false);

  void attach(tile::BufferId home, Blocks blocks) { apart_[home] = blocks; }

  std::byte *tile(int64_t index) const { return tiles_[index]; }
  bool isTransient(tile::BufferId buffer) const {
    return backing_.places[buffer].kind == Backing::Kind::Transient;
  }
  /// Where a buffer's blocks are, if they are evenly spaced.
  std::optional<Blocks> spacingOf(tile::BufferId buffer) const;
  /// For a buffer that supersteps write: a temporary or a home.
  Blocks writable(tile::BufferId buffer) const;
  /// Where one of a buffer's blocks starts, and where each does.
  std::byte *blockOf(tile::BufferId buffer, int64_t block) const {
    const tile::Buffer &info = program_.buffers[buffer];
    return liesApart(buffer) ? apart_[buffer][block]
                             : tile(info.tileOf(block)) + info.addressOf(block);
  }
  std::vector<std::byte *> blocksOf(tile::BufferId buffer) const;

  /// For the weights, which are then a few percent quicker to read. Load them first: a virtual
  /// machine may have to get huge pages back from its host, and waiting for that doubles a start.
  void allowHugePages() const;

  /// Sets every bit, which makes every float a NaN.
  void poison(tile::BufferId buffer) const;
  void poisonTemporaries() const;
  /// For a program that was mapped by hand.
  void poisonScratch() const;

private:
  bool liesApart(tile::BufferId buffer) const {
    return apart_[buffer].base != nullptr || program_.buffers[buffer].isHome();
  }

  const tile::Program &program_;
  Backing backing_;
  std::optional<Pages> pages_;
  Blocks tiles_;
  std::optional<Pages> weightPages_;
  std::optional<Pages> temporaryPages_;
  /// By buffer, for those that lie apart.
  std::vector<Blocks> apart_;
};

} // namespace quadrel::simulator
