#include "poplar/engine/Reports.hpp"

#include "lib/support/Fail.hpp"
#include "lib/tile/Measure.hpp"
#include "report/Profile.hpp"

namespace quadrel::mapped {
namespace {

/// Loops that stand for "for ever" can pass what a report's integers hold.
void requireCountable(double count) {
  if (count > 0x1p62)
    fail<Unsupported>("the program repeats too often for its cycles and operations to be counted: "
                      "give its Repeat a smaller count");
}

/// No less than the cycles of the steps, nor than how often any of them runs.
double boundOf(const std::vector<tile::Step> &steps, const tile::Clock::Price *&price) {
  double bound = 0;
  for (const tile::Step &step : steps) {
    const auto own = static_cast<double>(price++->cycles.total() + 1);
    bound += own;
    if (const auto *branch = std::get_if<tile::Branch>(&step.action)) {
      bound += boundOf(branch->thenSteps, price);
      bound += boundOf(branch->elseSteps, price);
    } else if (const auto *loop = std::get_if<tile::Loop>(&step.action)) {
      bound += static_cast<double>(loop->assumedTrips) * (own + boundOf(loop->body, price));
    }
  }
  return bound;
}

void setTimes(const std::vector<tile::Step> &steps, const tile::Step *control, int64_t inherited,
              const std::map<int64_t, int64_t> &statements, tile::Clock::Price *&price) {
  for (const tile::Step &step : steps) {
    const bool isInner = control != nullptr && control->statement == step.statement;
    const auto known = statements.find(step.statement);
    const int64_t outer = known != statements.end() ? known->second : 0;
    int64_t &times = price++->times;
    times = isInner ? inherited : outer;
    if (const auto *branch = std::get_if<tile::Branch>(&step.action)) {
      setTimes(branch->thenSteps, &step, times, statements, price);
      setTimes(branch->elseSteps, &step, 0, statements, price);
    } else if (const auto *loop = std::get_if<tile::Loop>(&step.action)) {
      setTimes(loop->body, &step, times * loop->assumedTrips, statements, price);
      if (!loop->body.empty() && loop->body.front().statement == step.statement)
        times *= 1 + loop->assumedTrips;
    }
  }
}

Report finish(Report report, const Executable &executable, tile::SystemPrices prices) {
  const Axes times = timesOfOps(executable.forTiles, prices);
  for (size_t op = 0; op < times.size(); ++op) {
    requireCountable(static_cast<double>(report.ops[op].flops) * times[op]);
    report.ops[op].flops *= times[op];
  }
  // The host ends one run before it starts the next.
  report.runsPerSecond = report.latencySeconds > 0 ? 1 / report.latencySeconds : 0;
  report.sharding.clear();
  return report::withProfile(std::move(report), {executable.forTiles.system, std::move(prices)});
}

} // namespace

Report describe(const DeviceProgram &program) { return tile::describe(*program.system); }

Report measure(const Executable &executable) {
  const tile::System &system = *executable.forTiles.system;
  for (const tile::Program &chip :
       std::span(system.chips).first(executable.forTiles.chipsPerReplica)) {
    const std::vector<tile::Clock::Price> prices = tile::Clock(chip).prices();
    const tile::Clock::Price *first = prices.data();
    requireCountable(boundOf(chip.steps, first));
  }
  Report report = finish(tile::measure(system), executable, tile::assumedPrices(system));
  if (executable.programs > 1)
    report.assumptions.push_back(
        fmt::format("each of the {} programs runs once", executable.programs));
  return report;
}

Report describeRuns(const Executable &executable, tile::SystemPrices prices) {
  Report report = describe(executable.forTiles);
  tile::describeTime(*executable.forTiles.system, prices, report);
  return finish(std::move(report), executable, std::move(prices));
}

Axes timesOfOps(const DeviceProgram &program, const tile::SystemPrices &prices) {
  std::map<std::pair<int64_t, int64_t>, int64_t> calls;
  for (int64_t chip = 0; chip < program.chipsPerReplica; ++chip) {
    auto price = prices[chip].begin();
    tile::forEachStep(program.system->chips[chip].steps, [&](const tile::Step &step) {
      if (const auto *loop = std::get_if<tile::Loop>(&step.action);
          loop == nullptr || !loop->isCounted)
        calls.try_emplace({step.op, step.statement}, price->times);
      ++price;
    });
  }
  Axes times(program.system->ops.size());
  for (const auto &[call, count] : calls)
    times[call.first] += count;
  return times;
}

std::map<int64_t, int64_t> timesOfStatements(const DeviceProgram &program,
                                             const tile::SystemPrices &prices, int64_t replica) {
  std::map<int64_t, int64_t> times;
  for (int64_t own = 0; own < program.chipsPerReplica; ++own) {
    auto price = prices[own].begin();
    tile::forEachStep(
        program.system->chips[(replica * program.chipsPerReplica) + own].steps,
        [&](const tile::Step &step) { times.try_emplace(step.statement, price++->times); });
  }
  return times;
}

void setTimes(const tile::System &system, const std::map<int64_t, int64_t> &times,
              tile::SystemPrices &prices) {
  for (size_t chip = 0; chip < prices.size(); ++chip) {
    tile::Clock::Price *first = prices[chip].data();
    setTimes(system.chips[chip].steps, nullptr, 0, times, first);
  }
}

int64_t cyclesOf(const tile::System &system, const tile::SystemPrices &prices) {
  int64_t end = 0;
  for (const std::vector<tile::Timeline::Span> &spans : timelineOf(system, prices).spans)
    if (!spans.empty())
      end = std::max(end, spans.back().start + spans.back().cycles.total());
  return end;
}

} // namespace quadrel::mapped
