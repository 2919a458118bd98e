// The order in which the host takes the tiles of a superstep.
//
// A multicast gives many tiles the same block. Once one of them has collected its messages, the
// others can copy the block from it in one piece, which is quick while that is in the host's cache.
// So such tiles are taken one soon after another. For a matmul whose x goes to 16 tiles and whose w
// goes to 2, the two that share a w are neighbours, and every second tile shares an x.
//
// With no multicast, as when partial sums are collected, a tile takes a few bytes from each of many
// others. Tiles that have the same senders are then taken together, so that the host reads each
// sender's block once.
#pragma once

#include "lib/tile/Transfer.hpp"

namespace quadrel::simulator {

/// The replicas of a buffer that an exchange fills.
struct Multicast {
  std::vector<tile::Replica> replicas;
  /// The buffer is on the tiles below this.
  int64_t tiles = 0;
  /// Whether its blocks are large enough to decide the order.
  bool isMajor = false;
  /// The exchange that fills it, if there is just one.
  const tile::Transfer *transfer = nullptr;

  auto operator<=>(const Multicast &) const = default;
};

struct TileOrder {
  std::vector<std::int32_t> tiles;
  /// For each multicast, by place in `tiles`: how many places back the last tile with the same
  /// block is, or 0 if there is none.
  std::vector<std::vector<std::int32_t>> distances;

  static TileOrder of(int64_t tiles, const std::vector<Multicast> &multicasts);
};

} // namespace quadrel::simulator
