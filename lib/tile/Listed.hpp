// The parts of a program that was mapped to tiles by hand. Its tensors follow no Layout, so where a
// Transfer is a product of runs, its exchanges are plain lists of moves. Both come down to what
// each tile sends, receives and shuffles, and the Clock prices that.
#pragma once

#include "lib/tile/ComputeSet.hpp"
#include "lib/tile/Program.hpp"

#include <functional>

namespace quadrel::tile {

/// In a ByteMove, the buffer that is off the tiles: on the host, in Streaming Memory, or a message.
constexpr std::int32_t offTile = -1;
/// As a ByteMove's source: every piece is the low bytes of `from` itself.
constexpr std::int32_t immediateTile = -2;

/// `count` pieces of `bytes` each. Steps are in bytes too.
struct ByteMove {
  std::int32_t fromTile = 0;
  std::int32_t toTile = 0;
  int64_t from = 0;
  int64_t to = 0;
  int64_t bytes = 0;
  int64_t count = 1;
  int64_t fromStep = 0;
  int64_t toStep = 0;
  int64_t elementBytes = 1;

  /// Equal for the moves of one multicast.
  auto source() const { return std::tuple(fromTile, from, bytes, count, fromStep); }
};

/// What one tile sends or receives at one rate. A message is all that one tile gets from one other.
struct Traffic {
  std::int32_t tile = 0;
  /// Whether tiles 2i and 2i + 1 always get it together.
  bool isPaired = false;
  int64_t bytes = 0;
  int64_t messages = 0;
};

/// No move writes what another reads.
struct ListedExchange {
  std::vector<ByteMove> moves;
  /// The length of its buffer off the tiles, if it has one.
  int64_t bufferBytes = 0;
  /// What the moves add up to, in the order of the tiles. Data that goes to many is sent once.
  std::vector<Traffic> sent;
  std::vector<Traffic> received;
  /// What tiles do for themselves: fills, and putting in place what the exchange cannot.
  std::vector<TileCount> vectorCycles;
};

std::shared_ptr<const ListedExchange> listExchange(std::vector<ByteMove> moves,
                                                   const Target &target, int64_t bufferBytes = 0);

/// Visits each piece of data that moves among the tiles: one of its moves, and all its receivers in
/// order.
void forEachMulticast(const std::vector<ByteMove> &moves,
                      const std::function<void(const ByteMove &, const Axes &)> &visit);

/// What a chip holds beside its Buffers. Variables lie at the top of each tile, and scratch below
/// them. Scratch is never live while a temporary is. The lists of numbers are by tile.
struct Mapping {
  /// The tiles that have the same number of a variable's bytes.
  struct Share {
    std::string name;
    int64_t bytes = 0;
    std::vector<std::int32_t> tiles;
  };

  std::vector<Share> variables;
  Axes variableBytes;
  /// The most room that any step takes for copies, where that starts, and the step's op.
  Axes scratchBytes;
  Axes firstAddress;
  Axes scratchOps;
  std::shared_ptr<const VertexCode> code;
};

} // namespace quadrel::tile
