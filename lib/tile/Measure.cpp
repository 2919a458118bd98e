#include "lib/tile/Measure.hpp"

#include "lib/support/Parallel.hpp"
#include "lib/tile/Clock.hpp"
#include "lib/tile/Footprint.hpp"

#include <fmt/core.h>

namespace quadrel::tile {
namespace {

void noteAssumedSteps(const Program &program, Report &report) {
  const auto note = [&](const std::string &text) {
    if (std::ranges::find(report.assumptions, text) == report.assumptions.end())
      report.assumptions.push_back(text);
  };
  forEachStep(program.steps, [&](const Step &step) {
    const std::string &name = program.ops[step.op].name;
    if (std::holds_alternative<Branch>(step.action))
      note(fmt::format("'{}' takes its dearer branch", name));
    else if (const auto *loop = std::get_if<Loop>(&step.action);
             loop != nullptr && !loop->isCounted)
      note(fmt::format("'{}' has a trip count of {}", name, loop->assumedTrips));
  });
}

} // namespace

Report describe(const Program &program) {
  Report report;
  report.target = program.target;
  report.assumptions = program.assumptions;
  describeMemory(program, report);
  return report;
}

Report measure(const Program &program) {
  Report report = describe(program);
  Clock clock(program);
  clock.chargeAssumed(program.steps);
  clock.describe(report);
  noteAssumedSteps(program, report);
  return report;
}

Report describe(const System &system) {
  const Sharding &sharding = system.sharding;
  Report report{
      .target = system.target, .devices = system.target.devices, .assumptions = system.assumptions};
  report.sharding = {
      {"stages", sharding.stages},
      {"tensor_ways", sharding.ways},
      {"batch_shares", sharding.shares},
      {"micro_batches", system.training ? system.training->microBatches : sharding.microBatches},
      {"replicas", sharding.replicas}};
  std::vector<Report> chips(system.chips.size());
  inParallel(chips.size(), [&](size_t chip) {
    describeMemory(system.chips[chip], chips[chip]);
    chips[chip].streamingBytes = streamingBytesOf(system.chips[chip]);
  });
  for (int64_t replica = 0; replica < sharding.replicas; ++replica)
    for (const Report &chip : chips) {
      report.tilePeakBytes.push_back(chip.tilePeakBytes.front());
      report.streamingBytes += chip.streamingBytes;
    }
  report.tilePeakBytes.resize(report.devices, Axes(system.target.tiles));

  const auto fullest = std::ranges::max_element(
      chips, {}, [](const Report &chip) { return std::ranges::max(chip.tilePeakBytes.front()); });
  report.fullestTile = fullest->fullestTile;
  report.failure = fullest->failure;
  if (report.failure) {
    report.failure->device = fullest - chips.begin();
    std::ranges::copy(system.advice, std::back_inserter(report.failure->advice));
  }
  return report;
}

void describeTime(const System &system, const SystemPrices &prices, Report &report) {
  const Timeline timeline = timelineOf(system, prices);
  report.ops = system.ops;
  report.cycles = {};
  report.streamedBytes = 0;
  for (size_t chip = 0; chip < system.chips.size(); ++chip) {
    auto span = timeline.spans[chip].begin();
    forEachStep(system.chips[chip].steps, [&](const Step &step) {
      if (span->isCritical) {
        addCycles(report.ops[system.opsOfChips[chip][step.op]].cycles, span->cycles);
        addCycles(report.cycles, span->cycles);
      }
      ++span;
    });
    for (const Timeline::Flight &flight : timeline.flights[chip])
      report.streamedBytes += flight.bytes;
  }
  const double hertz = system.target.clockHz;
  report.latencySeconds = static_cast<double>(report.cycles.total()) / hertz;
  // A run that reads what the last one wrote cannot overlap it.
  const int64_t period =
      system.chips.front().updates.empty() ? timeline.period : report.cycles.total();
  const auto atOnce = static_cast<double>(system.training ? 1 : system.sharding.replicas);
  report.runsPerSecond = period > 0 ? atOnce * hertz / static_cast<double>(period) : 0;
}

Report measure(const System &system) {
  Report report = describe(system);
  describeTime(system, assumedPrices(system), report);
  for (const Program &program : system.chips)
    noteAssumedSteps(program, report);
  return report;
}

} // namespace quadrel::tile
