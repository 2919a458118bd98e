#include "lib/tile/ListedPrices.hpp"

#include "lib/tile/Listed.hpp"

namespace quadrel::tile {
namespace {

int64_t greatest(const std::vector<TileCount> &counts) {
  return std::ranges::max(counts, {}, &TileCount::count).count;
}

} // namespace

Clock::Price priceOfListed(const Superstep &step, const Target &target) {
  Clock::Price price;
  if (step.listed && !step.listed->received.empty()) {
    Axes sending(target.tiles);
    Axes receiving(target.tiles);
    for (const auto &[tile, isPaired, bytes, messages] : step.listed->sent)
      sending[tile] += wireCycles(bytes, messages, isPaired, target);
    for (const auto &[tile, isPaired, bytes, messages] : step.listed->received) {
      receiving[tile] += wireCycles(bytes, messages, isPaired, target);
      price.exchangedBytes += bytes;
    }
    price.cycles.sync = target.syncCycles;
    price.cycles.exchange = latencyCycles(target.tiles - std::ranges::count(receiving, 0), target) +
                            std::max(std::ranges::max(sending), std::ranges::max(receiving));
  }
  if (step.listed && !step.listed->vectorCycles.empty())
    price.cycles.compute = cycles({.vectorCycles = greatest(step.listed->vectorCycles)}, target);
  if (step.computeSet)
    price.cycles.compute += greatest(step.computeSet->cycles);
  return price;
}

} // namespace quadrel::tile
