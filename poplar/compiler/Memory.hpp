// The addresses of a graph's variables. From the top of a tile down:
//
//   stacks | homes | other variables | results that live a while | library calls' weights | scratch
//
// A library call's temporaries start at address 0, as in any tile program. Nothing is run unless
// its tile::Footprint fits, so until then an address may be negative.
#pragma once

#include "poplar/compiler/Lifetimes.hpp"
#include "poplar/compiler/Moves.hpp"

namespace quadrel::mapped {

class Memory {
public:
  /// Places the variables that the schedule stores. Those whose lifetimes are apart share memory.
  Memory(const Graph &graph, const Schedule &schedule, const std::map<Index, Lifetime> &lifetimes);

  /// Appends the places of a view's elements, in order. Throws a MappingError for one with no tile.
  void locate(const std::vector<Run> &runs, std::vector<Span> &spans) const;
  std::vector<Span> locate(const View &view) const;
  /// For a variable with a home: where each of its blocks starts.
  int64_t homeAddress(Index variable) const { return pieces_[variable].front().address; }
  /// The moves that bring a variable's elements, as far as they have tiles, from the host.
  std::vector<ByteMove> load(Index variable) const;

  /// Room for a weight of a library call. It must come before any Scratch.
  int64_t keep(Index tile, int64_t bytes);
  /// Of a tile's variables and weights so far.
  int64_t lastingBytes(Index tile) const { return top_ - floor_[tile]; }

  /// The room that one step takes for copies. `op` is the step's row of the report.
  class Scratch {
  public:
    Scratch(Memory &memory, int64_t op) : memory_(memory), op_(op) {}

    int64_t take(Index tile, int64_t bytes, int64_t alignment = 8);

  private:
    Memory &memory_;
    int64_t op_;
    std::map<Index, int64_t> lowest_;
  };

  /// For each chip of so many tiles. They have no code yet.
  std::vector<tile::Mapping> mappings(int64_t chipTiles) const;

private:
  struct Piece {
    int64_t start = 0;
    int64_t end = 0;
    int64_t address = 0;
    Index tile = 0;
  };
  using ByTile = std::map<Index, int64_t>;

  void placeHomes(const Homes &homes);
  void placeLasting(Index variable);
  void placeResults(const std::map<Index, Lifetime> &lifetimes);
  /// Gives a variable its pieces, with no addresses.
  void cut(Index variable);
  ByTile bytesOf(Index variable) const;
  /// A variable's pieces on one tile lie together, in order, from that tile's address on.
  void place(Index variable, ByTile addresses);
  const Piece &pieceAt(Index variable, int64_t element) const;

  const Graph &graph_;
  int64_t top_;
  std::vector<std::vector<Piece>> pieces_;
  // For each tile: the lowest lasting address, and what variables take above that; the most scratch
  // that a step takes, and that step's op.
  Axes floor_;
  Axes variableBytes_;
  Axes scratchBytes_;
  Axes scratchOps_;
};

} // namespace quadrel::mapped
