#include "lib/mapped/Prices.hpp"

#include "lib/tile/Cost.hpp"
#include "lib/tile/Links.hpp"
#include "lib/tile/Mesh.hpp"

#include <algorithm>
#include <cmath>

namespace quadrel::mapped {
namespace {

struct Traffic {
  int64_t sentBytes = 0;
  int64_t sentMessages = 0;
  int64_t receivedBytes = 0;
  int64_t receivedMessages = 0;
  /// For its own copies, and for putting in place what the exchange cannot.
  int64_t vectorCycles = 0;
};

int64_t cyclesOf(double seconds, const Target &target) {
  return std::llround(seconds * target.clockHz);
}

int64_t copyCycles(const Move &move, const Target &target) {
  const int64_t word = target.exchangeWordBytes;
  const bool isAligned = (move.from - move.to) % word == 0;
  return move.count * ceilDiv(move.bytes, isAligned ? target.vectorBytes : ceilDiv(word, 2));
}

auto sourceOf(const Move *move) {
  return std::tie(move->fromTile, move->from, move->bytes, move->count, move->fromStep);
}

/// The cycles of an exchange on the slowest chip's mesh. Moves of the same data stand together.
int64_t meshCycles(const std::vector<const Move *> &moves, const tile::Mesh &mesh,
                   int64_t tileCycles) {
  const Target &target = *mesh.target;
  std::vector<tile::MeshTraffic> chips(target.devices, tile::MeshTraffic(mesh));
  for (auto next = moves.begin(); next != moves.end();) {
    const Move *first = *next;
    const int64_t chip = first->fromTile / target.tiles;
    Axes receivers;
    for (; next != moves.end() && sourceOf(*next) == sourceOf(first); ++next)
      if ((*next)->toTile / target.tiles == chip)
        receivers.push_back((*next)->toTile % target.tiles);
    chips[chip].add(first->fromTile % target.tiles, receivers,
                    roundUp(first->bytes * first->count, target.exchangeWordBytes));
  }
  int64_t cycles = 0;
  for (const tile::MeshTraffic &traffic : chips)
    cycles = std::max(cycles, traffic.cycles(tileCycles));
  return cycles;
}

} // namespace

Cycles priceExchange(const std::vector<Move> &moves, const Target &target, Axes &codeBytes) {
  const int64_t word = target.exchangeWordBytes;
  std::vector<Traffic> tiles(target.tiles * target.devices);
  std::vector<const Move *> remote;
  for (const Move &move : moves) {
    if (move.fromTile == immediateTile) {
      tiles[move.toTile].vectorCycles += move.toStep == move.bytes
                                             ? ceilDiv(move.count * move.bytes, target.vectorBytes)
                                             : move.count;
      continue;
    }
    if (move.fromTile != move.toTile)
      remote.push_back(&move);
    if (move.fromTile == move.toTile || move.count > 1 ||
        (move.from | move.to | move.bytes) % word != 0)
      tiles[move.toTile].vectorCycles += copyCycles(move, target);
  }

  // Data that goes to many tiles is sent once, and crosses once to each other chip.
  std::ranges::sort(remote, {}, [](const Move *move) {
    return std::tuple_cat(sourceOf(move), std::tie(move->toTile));
  });
  std::map<std::pair<int64_t, int64_t>, int64_t> crossing;
  std::vector<std::pair<Index, Index>> sent;
  std::vector<std::pair<Index, Index>> received;
  const Move *last = nullptr;
  for (const Move *move : remote) {
    const int64_t bytes = roundUp(move->bytes * move->count, word);
    const bool isNew = last == nullptr || sourceOf(last) != sourceOf(move);
    if (isNew) {
      tiles[move->fromTile].sentBytes += bytes;
      sent.emplace_back(move->fromTile, move->toTile);
    }
    tiles[move->toTile].receivedBytes += bytes;
    received.emplace_back(move->toTile, move->fromTile);
    if (const int64_t from = move->fromTile / target.tiles, to = move->toTile / target.tiles;
        from != to && (isNew || last->toTile / target.tiles != to))
      crossing[{from, to}] += bytes;
    last = move;
  }
  // A message is all that one tile gets from one other.
  for (auto [pairs, count] : {std::pair(&sent, &Traffic::sentMessages),
                              std::pair(&received, &Traffic::receivedMessages)}) {
    std::ranges::sort(*pairs);
    pairs->erase(std::unique(pairs->begin(), pairs->end()), pairs->end());
    for (const auto &pair : *pairs)
      ++(tiles[pair.first].*count);
  }

  Cycles price;
  int64_t receivers = 0;
  for (size_t index = 0; index < tiles.size(); ++index) {
    const Traffic &own = tiles[index];
    codeBytes[index] += (own.sentMessages + own.receivedMessages) * target.messageCodeBytes;
    receivers += own.receivedMessages > 0 ? 1 : 0;
    price.exchange =
        std::max({price.exchange, tile::wireCycles(own.sentBytes, own.sentMessages, false, target),
                  tile::wireCycles(own.receivedBytes, own.receivedMessages, false, target)});
    if (own.vectorCycles > 0)
      price.compute =
          std::max(price.compute, tile::cycles({.vectorCycles = own.vectorCycles}, target));
  }
  if (receivers > 0) {
    price.sync = target.syncCycles;
    const std::optional<tile::Mesh> mesh = tile::Mesh::of(target);
    price.exchange = mesh ? meshCycles(remote, *mesh, price.exchange)
                          : price.exchange + tile::latencyCycles(receivers, target);
  }
  std::vector<tile::LinkMessage> messages;
  messages.reserve(crossing.size());
  for (const auto &[chips, bytes] : crossing)
    messages.push_back({chips.first, chips.second, bytes});
  for (const double seconds : tile::linkSeconds(messages, target))
    price.link = std::max(price.link, cyclesOf(seconds, target));
  return price;
}

Cycles priceDecision(const Target &target) {
  return {.exchange = tile::latencyCycles(target.tiles, target) +
                      tile::wireCycles(target.exchangeWordBytes, 1, false, target),
          .sync = target.syncCycles,
          .link = target.devices > 1 ? cyclesOf(target.linkLatencySeconds, target) : 0};
}

Cycles priceHostCopy(int64_t bytes, const Target &target) {
  return {.sync = target.syncCycles, .host = tile::hostCycles(bytes, target)};
}

Cycles priceRemoteCopy(int64_t bytes, const Target &target) {
  const double seconds = target.streamingLatencySeconds +
                         (static_cast<double>(bytes) / target.streamingBytesPerSecond);
  return {.sync = target.syncCycles, .streaming = cyclesOf(seconds, target)};
}

} // namespace quadrel::mapped
