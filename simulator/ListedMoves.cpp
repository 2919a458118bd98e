#include "simulator/ListedMoves.hpp"

#include "lib/support/Parallel.hpp"

#include <atomic>
#include <cstring>

namespace quadrel::simulator {
namespace {

template <int64_t Bytes>
void copyPieces(std::byte *to, const std::byte *from, const tile::ByteMove &move) {
  for (int64_t i = 0; i < move.count; ++i)
    std::memcpy(to + (i * move.toStep), from + (i * move.fromStep), Bytes > 0 ? Bytes : move.bytes);
}

/// Less than this is done before other threads would have woken.
bool meritsThreads(const tile::ListedExchange &exchange) {
  constexpr int64_t leastBytes = 1 << 20;
  constexpr int64_t bytesPerMove = 64;
  int64_t bytes = std::ssize(exchange.moves) * bytesPerMove;
  for (const tile::Traffic &traffic : exchange.received.empty() ? exchange.sent : exchange.received)
    bytes += traffic.bytes;
  for (const tile::TileCount &cycles : exchange.vectorCycles)
    bytes += cycles.count * int64_t{sizeof(float)};
  return bytes >= leastBytes;
}

} // namespace

int64_t runListed(const tile::ListedExchange &exchange, const TileMemory &memory,
                  std::byte *buffer) {
  const auto start = [&](int64_t index) {
    return index == tile::offTile ? buffer : memory.tile(index);
  };
  std::atomic<int64_t> total = 0;
  const auto apply = [&](size_t first, size_t last) {
    int64_t copied = 0;
    for (const tile::ByteMove &move : std::span(exchange.moves).subspan(first, last - first)) {
      const bool isFill = move.fromTile == tile::immediateTile;
      std::byte *to = start(move.toTile) + move.to;
      const std::byte *from = isFill ? reinterpret_cast<const std::byte *>(&move.from)
                                     : start(move.fromTile) + move.from;
      if (move.bytes == 4)
        copyPieces<4>(to, from, move);
      else
        copyPieces<0>(to, from, move);
      copied += isFill ? 0 : move.count * move.bytes;
    }
    total += copied;
  };
  if (meritsThreads(exchange))
    inParallelRanges(exchange.moves.size(), 1, apply);
  else
    apply(0, exchange.moves.size());
  return total;
}

} // namespace quadrel::simulator
