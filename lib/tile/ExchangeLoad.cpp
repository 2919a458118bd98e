#include "lib/tile/ExchangeLoad.hpp"

#include "lib/tile/Listed.hpp"

namespace quadrel::tile {
namespace {

int64_t &at(Axes &tiles, int64_t tile) {
  if (tile >= std::ssize(tiles))
    tiles.resize(2 * tile);
  return tiles[tile];
}

} // namespace

void ExchangeLoad::add(const Transfer &transfer, const Buffer &source) {
  synchronises_ = true;
  const bool paired = transfer.destination.isPaired();
  for (const Share &share : transfer.senders())
    at(sending_, source.tileOf(share.block)) +=
        wireCycles(share.elements * transfer.elementBytes, share.messages, paired, target_);
  for (const Share &share : transfer.receivers()) {
    const int64_t bytes = share.elements * transfer.elementBytes;
    at(receiving_, share.block) += wireCycles(bytes, share.messages, paired, target_);
    at(shuffling_, share.block) += shuffleCycles(transfer, share.elements, target_);
    bytes_ += bytes;
  }
  if (links_)
    links_->add(transfer,
                source.residence ? source.residence->tiles : std::span<const std::int32_t>());
}

void ExchangeLoad::add(const ListedExchange &exchange) {
  synchronises_ = synchronises_ || !exchange.received.empty();
  for (const auto &[tile, isPaired, bytes, messages] : exchange.sent)
    at(sending_, tile) += wireCycles(bytes, messages, isPaired, target_);
  for (const auto &[tile, isPaired, bytes, messages] : exchange.received) {
    at(receiving_, tile) += wireCycles(bytes, messages, isPaired, target_);
    bytes_ += bytes;
  }
  for (const auto &[tile, count] : exchange.vectorCycles)
    at(shuffling_, tile) += tile::cycles({.vectorCycles = count}, target_);
  if (links_)
    forEachMulticast(exchange.moves, [&](const ByteMove &move, const Axes &receivers) {
      links_->add(move.fromTile, receivers, move.count * move.bytes);
    });
}

Cycles ExchangeLoad::cycles() const {
  Cycles cycles{.compute = std::ranges::max(shuffling_)};
  if (!synchronises_)
    return cycles;
  const int64_t busiest = std::max(std::ranges::max(sending_), std::ranges::max(receiving_));
  const int64_t receivers = std::ssize(receiving_) - std::ranges::count(receiving_, 0);
  cycles.sync = target_.syncCycles;
  cycles.exchange = links_ ? links_->cycles(busiest) : latencyCycles(receivers, target_) + busiest;
  return cycles;
}

} // namespace quadrel::tile
