// The parts of a program that was mapped to tiles by hand, and so follows no layout.
#pragma once

#include "lib/tile/Program.hpp"

namespace quadrel::tile {

struct ListedExchange {
  /// The length of its buffer off the tiles, if it has one.
  int64_t offTileBytes = 0;
};

struct ComputeSet {
  std::string name;
};

struct Mapping {
  /// By tile.
  Axes variableBytes;
};

} // namespace quadrel::tile
