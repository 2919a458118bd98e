#pragma once

#include "lib/tile/Listed.hpp"
#include "poplar/mapped/View.hpp"

namespace quadrel::mapped {

using tile::ByteMove;
using tile::offTile;

/// Evenly spaced elements in one memory. The step is in bytes.
struct Span {
  Index tile = 0;
  int64_t address = 0;
  int64_t count = 0;
  int64_t step = 0;
};

/// Adds the moves between two lists of as many elements. A move that continues the last joins it.
void addMoves(std::span<const Span> from, std::span<const Span> to, int64_t elementBytes,
              std::vector<ByteMove> &moves);

/// As one dense span.
inline Span denseSpan(Index tile, int64_t address, const View &view) {
  return {tile, address, view.size(), sizeOf(view.type)};
}

} // namespace quadrel::mapped
