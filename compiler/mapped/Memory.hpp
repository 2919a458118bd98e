// Where everything lies on the tiles, and what each tile holds. From the top of a tile down:
//
//   stacks | variables | results that live a while | library calls' weights | one step's copies
//
// A library call's temporaries start at address 0. Code and vertex state are counted, and have no
// address. Nothing is run unless all of it fits, so until then an address may be negative.
#pragma once

#include "compiler/mapped/Lifetimes.hpp"
#include "compiler/mapped/Moves.hpp"

namespace quadrel::mapped {

class Memory {
public:
  /// Places the variables that the schedule stores. Those whose lifetimes are apart share memory.
  Memory(const Graph &graph, const Schedule &schedule);

  /// Appends the places of a view's elements, in order. Throws a MappingError for one with no tile.
  void locate(const std::vector<Run> &runs, std::vector<Span> &spans) const;
  std::vector<Span> locate(const View &view) const;
  /// The moves that bring a variable's elements, as far as they have tiles, from the host.
  std::vector<Move> load(Index variable) const;

  /// Room for a weight of a library call. It must come before any Scratch.
  int64_t keep(Index tile, int64_t bytes);
  /// What is on a tile so far, whatever step is running.
  int64_t lastingBytes(Index tile) const;
  /// Notes that a step needs this much besides.
  void borrow(Index tile, int64_t bytes, const std::string &step);

  /// The room that one step takes for copies.
  class Scratch {
  public:
    Scratch(Memory &memory, const std::string &step) : memory_(memory), step_(step) {}

    int64_t take(Index tile, int64_t bytes, int64_t alignment = 8);

  private:
    Memory &memory_;
    const std::string &step_;
    std::map<Index, int64_t> lowest_;
  };

  /// Sets the executable's addresses, and its report's memory and failure.
  void describe(Executable &executable) const;

  /// Bytes on each tile.
  Axes code;
  Axes exchangeCode;
  Axes vertexState;
  Axes stacks;

private:
  struct Piece {
    int64_t start = 0;
    int64_t end = 0;
    int64_t address = 0;
    Index tile = 0;
  };

  /// `take` is given a tile, a number of bytes and an alignment, and returns an address.
  void place(Index variable, const std::function<int64_t(Index, int64_t, int64_t)> &take);
  void placeResults(const std::map<Index, Lifetime> &lifetimes);
  const Piece &pieceAt(Index variable, int64_t element) const;
  std::vector<NamedBytes> partsOf(Index tile) const;
  std::vector<Contents> contents() const;
  Failure explain(Index tile) const;

  const Graph &graph_;
  int64_t top_;
  std::vector<std::vector<Piece>> pieces_;
  /// For each tile: the lowest lasting address, the lowest of any step's copies, and the most that
  /// a step borrows, with which of `steps_` that is.
  Axes floor_;
  Axes lowest_;
  Axes borrowed_;
  std::vector<Index> borrower_;
  std::vector<std::string> steps_{"load"};
};

} // namespace quadrel::mapped
