#include "lib/tile/Clock.hpp"

#include "lib/tile/ExchangeLoad.hpp"
#include "lib/tile/Listed.hpp"

namespace quadrel::tile {

namespace {

/// About how long a transfer takes if nothing hides it. It only tells which branch is dearer.
int64_t roughCycles(const OffChip &step, const Target &target) {
  const auto bytes = static_cast<double>(step.bytes());
  const double seconds =
      step.kind == OffChip::Kind::Meet
          ? target.linkLatencySeconds + (bytes / target.linkBytesPerSecond)
          : target.streamingLatencySeconds + (bytes / target.streamingBytesPerSecond);
  return step.kind == OffChip::Kind::Start || step.kind > OffChip::Kind::Meet
             ? 0
             : static_cast<int64_t>(seconds * target.clockHz);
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
  Price price;
  if (step.listed) {
    ExchangeLoad load(target);
    load.add(*step.listed);
    price = {load.cycles(), load.bytes()};
  }
  if (step.computeSet)
    price.cycles.compute += std::ranges::max(step.computeSet->cycles, {}, &TileCount::count).count;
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
  ExchangeLoad load(program_.target);
  for (const Copy &copy : copies)
    load.add(*copy.transfer, program_.buffers[copy.from]);
  return {load.cycles(), load.bytes()};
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
