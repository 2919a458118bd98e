#pragma once

#include "lib/tile/Program.hpp"

namespace quadrel::tile {

/// The bytes on each tile, by kind. Temporaries start at address 0, weights follow them, and the
/// rest is kept at the top.
struct Footprint {
  /// Up to the end of the highest temporary, so gaps count.
  Axes temporaries;
  Axes weights;
  Axes exchangeCode;
  Axes vertexState;
  /// Codelets and control code.
  Axes code;
  int64_t stacks = 0;
  /// For a program that was mapped by hand, and otherwise empty: what its vertices' own frames add
  /// to the stacks. Its variables count as weights.
  Axes frames;

  int64_t stacksOn(int64_t tile) const { return stacks + (frames.empty() ? 0 : frames[tile]); }

  int64_t total(int64_t tile) const {
    return temporaries[tile] + weights[tile] + exchangeCode[tile] + vertexState[tile] + code[tile] +
           stacksOn(tile);
  }
  /// What adds up to total(), by kind.
  std::vector<NamedBytes> partsOf(int64_t tile) const;
  int64_t fullestTile() const;
};

/// Weights that have no tiles yet are left out, with the code that sends them.
Footprint footprintOf(const Program &program);

/// Sets the report's memory, and its failure if a tile is over full.
void describeMemory(const Program &program, Report &report);

} // namespace quadrel::tile
