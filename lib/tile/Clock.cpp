#include "lib/tile/Clock.hpp"

#include "lib/tile/ListedPrices.hpp"
#include "lib/tile/Mesh.hpp"

namespace quadrel::tile {

namespace {

/// About how long a transfer takes if nothing hides it. It only tells which branch is dearer.
int64_t roughCycles(const OffChip &step, const Target &target) {
  const auto bytes = static_cast<double>(step.bytes());
  const double seconds =
      step.kind == OffChip::Kind::Meet
          ? target.linkLatencySeconds + (bytes / target.linkBytesPerSecond)
          : target.streamingLatencySeconds + (bytes / target.streamingBytesPerSecond);
  return step.kind == OffChip::Kind::Start ? 0 : static_cast<int64_t>(seconds * target.clockHz);
}

} // namespace

void addCycles(Cycles &sum, const Cycles &more, int64_t times) {
  sum.compute += more.compute * times;
  sum.exchange += more.exchange * times;
  sum.sync += more.sync * times;
  sum.link += more.link * times;
  sum.streaming += more.streaming * times;
  sum.host += more.host * times;
}

Clock::Clock(const Program &program) : program_(program), opCycles_(program.ops.size()) {
  priceAll(program.steps);
  exchanges_.clear();
}

Clock::Price Clock::priceOf(const Superstep &step) {
  const Target &target = program_.target;
  if (step.listed || step.computeSet)
    return priceOfListed(step, target);
  Price price;
  if (!step.copies.empty()) {
    decltype(exchanges_)::key_type key;
    for (const Copy &copy : step.copies) {
      const auto &residence = program_.buffers[copy.from].residence;
      key.emplace_back(copy.transfer.get(),
                       residence ? residence->tiles : std::vector<std::int32_t>());
    }
    const auto [entry, isNew] = exchanges_.try_emplace(std::move(key));
    if (isNew)
      entry->second = priceOfExchange(step.copies);
    price = entry->second;
  }
  for (const Fill &fill : step.fills)
    price.cycles.compute += fillCycles(program_.buffers[fill.buffer].blockBytes(), target);
  for (const Vertex &vertex : step.vertices)
    price.cycles.compute += cycles(vertex.work, target);
  return price;
}

Clock::Price Clock::priceOfExchange(const std::vector<Copy> &copies) const {
  const Target &target = program_.target;
  Price price;
  // Transfers that share a sender or a receiver queue; a tile sends and receives at once.
  Axes sending(1);
  Axes receiving(1);
  Axes shuffling(1);
  const auto at = [](Axes &tiles, int64_t tile) -> int64_t & {
    if (tile >= std::ssize(tiles))
      tiles.resize(2 * tile);
    return tiles[tile];
  };
  const std::optional<Mesh> mesh = Mesh::of(target);
  std::optional<MeshTraffic> traffic(mesh);
  for (const Copy &copy : copies) {
    const Transfer &transfer = *copy.transfer;
    const Buffer &source = program_.buffers[copy.from];
    const bool paired = transfer.destination.isPaired();
    for (const Share &share : transfer.senders())
      at(sending, source.tileOf(share.block)) +=
          wireCycles(share.elements * transfer.elementBytes, share.messages, paired, target);
    for (const Share &share : transfer.receivers()) {
      const int64_t bytes = share.elements * transfer.elementBytes;
      at(receiving, share.block) += wireCycles(bytes, share.messages, paired, target);
      at(shuffling, share.block) += shuffleCycles(transfer, share.elements, target);
      price.exchangedBytes += bytes;
    }
    if (traffic)
      traffic->add(transfer,
                   source.residence ? source.residence->tiles : std::span<const std::int32_t>());
  }
  const int64_t busiest = std::max(std::ranges::max(sending), std::ranges::max(receiving));
  const int64_t receivers = std::ssize(receiving) - std::ranges::count(receiving, 0);
  price.cycles.sync = target.syncCycles;
  price.cycles.exchange =
      traffic ? traffic->cycles(busiest) : latencyCycles(receivers, target) + busiest;
  price.cycles.compute += std::ranges::max(shuffling);
  return price;
}

Clock::Price Clock::priceOf(const Step &step) {
  const Target &target = program_.target;
  if (const auto *superstep = std::get_if<Superstep>(&step.action))
    return priceOf(*superstep);
  if (const auto *stream = std::get_if<HostStream>(&step.action))
    return {{.sync = target.syncCycles, .host = hostCycles(stream->bytes(), target)}};
  // How long it waits depends on others, which is for the Timeline to say.
  if (std::holds_alternative<OffChip>(step.action))
    return {{.sync = target.syncCycles}};

  if (const auto *loop = std::get_if<Loop>(&step.action); loop != nullptr && loop->isCounted)
    return {};
  // Tile 0 multicasts the predicate.
  return {{.exchange = latencyCycles(target.tiles, target) + wireCycles(1, 1, false, target),
           .sync = target.syncCycles}};
}

int64_t Clock::priceAll(const std::vector<Step> &steps) {
  int64_t total = 0;
  for (const Step &step : steps) {
    const int64_t own = (prices_[&step] = priceOf(step)).cycles.total();
    total += own;
    if (const auto *branch = std::get_if<Branch>(&step.action)) {
      const int64_t taken = priceAll(branch->thenSteps);
      const int64_t other = priceAll(branch->elseSteps);
      differences_[branch] = taken - other;
      total += std::max(taken, other);
    } else if (const auto *loop = std::get_if<Loop>(&step.action)) {
      // The total only tells which branch is dearer, so a loop that stands for "for ever" is
      // capped.
      const int64_t trip = own + priceAll(loop->body);
      total = static_cast<int64_t>(std::min(
          static_cast<double>(total) + (static_cast<double>(loop->assumedTrips) * trip), 0x1p56));
    } else if (const auto *offChip = std::get_if<OffChip>(&step.action)) {
      total += roughCycles(*offChip, program_.target);
    }
  }
  return total;
}

void Clock::charge(const Step &step, int64_t times) {
  Price &price = prices_.at(&step);
  price.times += times;
  addCycles(opCycles_[step.op], price.cycles, times);
  exchangedBytes_ += price.exchangedBytes * times;
}

void Clock::chargeAssumed(const std::vector<Step> &steps, int64_t times) {
  for (const Step &step : steps) {
    charge(step, times);
    if (const auto *branch = std::get_if<Branch>(&step.action)) {
      chargeAssumed(differences_.at(branch) >= 0 ? branch->thenSteps : branch->elseSteps, times);
    } else if (const auto *loop = std::get_if<Loop>(&step.action)) {
      charge(step, times * loop->assumedTrips);
      chargeAssumed(loop->body, times * loop->assumedTrips);
    }
  }
}

std::map<int64_t, int64_t> Clock::branchDifferences() const {
  std::map<int64_t, int64_t> differences;
  for (const auto &[branch, difference] : differences_)
    differences[branch->number] += difference;
  return differences;
}

void Clock::assumeDifferences(const std::map<int64_t, int64_t> &differences) {
  for (auto &[branch, difference] : differences_)
    difference = differences.at(branch->number);
}

void Clock::reset() {
  std::ranges::fill(opCycles_, Cycles());
  exchangedBytes_ = 0;
  for (auto &[step, price] : prices_)
    price.times = 0;
}

std::vector<Clock::Price> Clock::prices() const {
  std::vector<Price> all;
  forEachStep(program_.steps, [&](const Step &step) { all.push_back(prices_.at(&step)); });
  return all;
}

void Clock::describe(Report &report) const {
  report.ops = program_.ops;
  report.cycles = {};
  for (size_t op = 0; op < opCycles_.size(); ++op) {
    report.ops[op].cycles = opCycles_[op];
    addCycles(report.cycles, opCycles_[op]);
  }
  report.latencySeconds = static_cast<double>(report.cycles.total()) / program_.target.clockHz;
  report.runsPerSecond = report.latencySeconds > 0 ? 1 / report.latencySeconds : 0;
}

} // namespace quadrel::tile
