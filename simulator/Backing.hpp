// Where the host keeps each buffer's blocks.
//
// At their addresses, the blocks that one superstep touches are spread over all the tiles'
// memories, and so miss the host's caches and its TLB. But a buffer that shares its addresses with
// nothing else that is live holds the same bytes wherever it is kept. That is checked here, and
// never taken on trust: what a wrong plan lets overlap stays at its address, and is spoilt.
#pragma once

#include "lib/tile/Program.hpp"

namespace quadrel::simulator {

struct Backing {
  enum class Kind : std::uint8_t {
    /// In the tiles' memories, or for a home in its bound buffer.
    AtAddress,
    /// Block after block, among the weights.
    Weight,
    /// Block after block, in memory that a dead temporary has lately used.
    Temporary,
    /// One superstep brings it, and only the receiving tile's vertices use it. A thread keeps just
    /// the blocks of its latest tiles: see Delivery.
    Transient,
  };
  struct Place {
    Kind kind = Kind::AtAddress;
    /// Among the weights or the temporaries, and from one block to the next.
    int64_t offset = 0;
    int64_t stride = 0;
  };
  /// No transient has larger blocks.
  static constexpr int64_t mostTransientBytes = 128 << 10;

  /// By buffer.
  std::vector<Place> places;
  int64_t weightBytes = 0;
  int64_t temporaryBytes = 0;

  static Backing atAddresses(const tile::Program &program) {
    return {std::vector<Place>(program.buffers.size())};
  }
  static Backing of(const tile::Program &program);
};

/// The distance between blocks of so many bytes that threads write side by side. It is an odd
/// number of cache lines, or one offset in all of them would share a set. The bytes to spare keep a
/// codelet's last vector from reaching into the next block.
int64_t strideFor(int64_t bytes);

} // namespace quadrel::simulator
