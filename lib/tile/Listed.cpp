#include "lib/tile/Listed.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace quadrel::tile {
namespace {

/// The traffic of one side of an exchange.
class Tally {
public:
  explicit Tally(int64_t tiles) : bytes_(2 * tiles) {}

  void add(std::int32_t tile, bool isPaired, std::int32_t peer, int64_t bytes) {
    const std::int32_t row = (2 * tile) + int{isPaired};
    bytes_[row] += bytes;
    if (messages_.empty() || messages_.back() != std::pair(row, peer))
      messages_.emplace_back(row, peer);
  }

  std::vector<Traffic> traffic() {
    std::ranges::sort(messages_);
    messages_.erase(std::unique(messages_.begin(), messages_.end()), messages_.end());
    std::vector<Traffic> all;
    std::int32_t previous = -1;
    for (const auto &[row, peer] : messages_) {
      if (std::exchange(previous, row) != row)
        all.push_back({row / 2, row % 2 == 1, bytes_[row]});
      ++all.back().messages;
    }
    return all;
  }

private:
  /// A row is a tile and a rate.
  Axes bytes_;
  std::vector<std::pair<std::int32_t, std::int32_t>> messages_;
};

/// As shuffleCycles() counts them for a Transfer.
int64_t shuffledUnits(const ByteMove &move, int64_t word) {
  const int64_t bytes = move.count * move.bytes;
  if (move.count > 1 && move.bytes == move.elementBytes)
    return ceilDiv(bytes, word);
  const bool isAligned =
      (move.from | move.to | move.bytes | move.fromStep | move.toStep) % word == 0;
  return isAligned ? 0 : bytes / move.elementBytes;
}

bool arePairs(const Axes &tiles) {
  bool isPaired = tiles.size() % 2 == 0;
  for (size_t i = 0; isPaired && i < tiles.size(); i += 2)
    isPaired = tiles[i] % 2 == 0 && tiles[i + 1] == tiles[i] + 1;
  return isPaired;
}

} // namespace

void forEachMulticast(const std::vector<ByteMove> &moves,
                      const std::function<void(const ByteMove &, const Axes &)> &visit) {
  std::vector<const ByteMove *> order;
  for (const ByteMove &move : moves)
    if (move.fromTile >= 0 && move.toTile >= 0)
      order.push_back(&move);
  std::ranges::sort(order, {}, [](const ByteMove *move) {
    return std::tuple_cat(move->source(), std::tuple(move->toTile));
  });
  Axes receivers;
  for (auto next = order.begin(); next != order.end();) {
    const ByteMove &first = **next;
    for (receivers.clear(); next != order.end() && (*next)->source() == first.source(); ++next)
      receivers.push_back((*next)->toTile);
    visit(first, receivers);
  }
}

std::shared_ptr<const ListedExchange> listExchange(std::vector<ByteMove> moves,
                                                   const Target &target, int64_t bufferBytes) {
  std::int32_t tiles = 0;
  for (const ByteMove &move : moves)
    tiles = std::max({tiles, move.fromTile + 1, move.toTile + 1});
  Tally sent(tiles);
  Tally received(tiles);
  Axes vectorCycles(tiles);
  Axes shuffled(tiles);
  for (const ByteMove &move : moves) {
    const int64_t bytes = move.count * move.bytes;
    if (move.fromTile == immediateTile) {
      vectorCycles[move.toTile] +=
          move.toStep == move.bytes ? ceilDiv(bytes, target.vectorBytes) : move.count;
    } else if (move.fromTile == offTile) {
      received.add(move.toTile, false, offTile, bytes);
    } else if (move.toTile == offTile) {
      sent.add(move.fromTile, false, offTile, bytes);
    } else {
      shuffled[move.toTile] += shuffledUnits(move, target.exchangeWordBytes);
    }
  }
  forEachMulticast(moves, [&](const ByteMove &move, const Axes &receivers) {
    const bool isPaired = arePairs(receivers);
    sent.add(move.fromTile, isPaired, move.toTile, move.count * move.bytes);
    for (const int64_t tile : receivers)
      received.add(static_cast<std::int32_t>(tile), isPaired, move.fromTile,
                   move.count * move.bytes);
  });
  ListedExchange exchange{std::move(moves), bufferBytes, sent.traffic(), received.traffic()};
  for (std::int32_t tile = 0; tile < tiles; ++tile)
    if (vectorCycles[tile] + shuffled[tile] > 0)
      exchange.vectorCycles.push_back(
          {tile, vectorCycles[tile] + std::llround(shuffled[tile] * target.shuffleCycles)});
  return std::make_shared<const ListedExchange>(std::move(exchange));
}

int64_t offTileBytesOf(const ListedExchange &exchange) {
  int64_t bytes = 0;
  for (const auto *side : {&exchange.sent, &exchange.received})
    for (const Traffic &traffic : *side)
      bytes += traffic.bytes;
  // What comes in for many tiles comes once.
  return std::min(bytes, exchange.bufferBytes);
}

} // namespace quadrel::tile
