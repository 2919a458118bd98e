// What an engine says of its graph and of its runs.
#include "poplar/api/EngineState.hpp"

#include <iomanip>

namespace poplar {
namespace {

using Map = ProfileValue::Map;
using Vector = ProfileValue::Vector;

/// Of the profiled runs on the simulator; before any, of each program once.
Report profileOf(const EngineState &state) {
  return state.profiledRuns > 0 && !state.compiled->ordinal
             ? describeRuns(state.executable, state.profile)
             : measure(state.executable);
}

void printMemory(std::ostream &stream, const Report &report) {
  int64_t total = 0;
  for (const Axes &chip : report.tilePeakBytes)
    for (const int64_t bytes : chip)
      total += bytes;
  const auto line = [&](std::string_view label, int64_t bytes) {
    stream << fmt::format("  {:<22}{:>15} B\n", label, countText(bytes));
  };
  stream << fmt::format("Target:\n  {}: {} x {} tiles of {}\n\nMemory Usage:\n", report.target.name,
                        report.devices, report.target.tiles, bytesText(report.target.tileBytes));
  line("Total for all tiles:", total);
  line("Fullest tile:", report.fullestTileBytes());
  for (const NamedBytes &part : report.fullestTile)
    line("  " + part.name, part.bytes);
  if (report.streamingBytes > 0)
    line("Streaming Memory:", report.streamingBytes);
  for (size_t i = 0; report.failure && i < report.failure->largest.size(); ++i)
    line("Does not fit: " + report.failure->largest[i].name, report.failure->largest[i].bytes);
}

void printCycles(std::ostream &stream, const Report &report, bool showsSteps) {
  const Cycles &cycles = report.cycles;
  for (const auto &[label, count] : {std::pair{"Total cycles:", cycles.total()},
                                     {"  compute", cycles.compute},
                                     {"  exchange", cycles.exchange},
                                     {"  sync", cycles.sync},
                                     {"  link", cycles.link},
                                     {"  streaming", cycles.streaming},
                                     {"  host", cycles.host}})
    stream << fmt::format("  {:<22}{:>15}\n", label, countText(count));
  stream << fmt::format("  {:<22}{:>15}\n", "Time:", secondsText(report.latencySeconds));
  if (showsSteps) {
    stream << fmt::format("\nSteps:\n  {:>15} {:>6}  name\n", "cycles", "tiles");
    for (const OpReport &op : report.ops)
      if (op.cycles.total() > 0)
        stream << fmt::format("  {:>15} {:>6}  {}\n", countText(op.cycles.total()),
                              op.tiles > 0 ? std::to_string(op.tiles) : "", op.name);
  }
  for (const std::string &assumption : report.assumptions)
    stream << "  Assumes: " << assumption << '\n';
}

} // namespace

void Engine::printProfileSummary(std::ostream &stream, const OptionFlags &options) const {
  const EngineState &state = *state_;
  printMemory(stream, describe(state.executable.forTiles));
  if (state.compiled->ordinal) {
    stream << fmt::format("\nExecution, of {} runs on {}:\n  Time: {}\n", state.profiledRuns,
                          state.compiled->gpu, secondsText(state.profiledSeconds));
    return;
  }
  const bool hasRun = state.profiledRuns > 0;
  stream << (hasRun ? fmt::format("\nExecution, of {} run{}:\n", state.profiledRuns,
                                  state.profiledRuns == 1 ? "" : "s")
                    : "\nExecution, estimated:\n");
  printCycles(stream, profileOf(state), flagOf(options, "showExecutionSteps"));
}

void Engine::enableExecutionProfiling() { state_->isProfiling = true; }
void Engine::disableExecutionProfiling() { state_->isProfiling = false; }

void Engine::resetExecutionProfile() {
  state_->profile.clear();
  state_->profiledRuns = 0;
  state_->profiledSeconds = 0;
}

ProfileValue Engine::getGraphProfile() const {
  const Report report = describe(state_->executable.forTiles);
  const quadrel::Target &target = report.target;
  Vector bytes;
  for (const Axes &chip : report.tilePeakBytes)
    bytes.insert(bytes.end(), chip.begin(), chip.end());
  Vector names;
  for (const OpReport &op : state_->executable.forTiles.system->ops)
    names.emplace_back(op.name);
  return Map{{"target", Map{{"name", target.name},
                            {"numIPUs", target.devices},
                            {"tilesPerIPU", target.tiles},
                            {"numTiles", target.devices * target.tiles},
                            {"bytesPerTile", target.tileBytes},
                            {"bytesPerIPU", target.tiles * target.tileBytes},
                            {"totalMemory", target.devices * target.tiles * target.tileBytes},
                            {"clockFrequency", target.clockHz}}},
             {"computeSets", Map{{"names", names}}},
             {"memory", Map{{"byTile", Map{{"total", bytes}, {"totalIncludingGaps", bytes}}}}}};
}

ProfileValue Engine::getExecutionProfile() const {
  Map profile{{"runs", state_->profiledRuns}, {"hostSeconds", state_->profiledSeconds}};
  if (state_->compiled->ordinal)
    return profile;
  const Report report = state_->profiledRuns > 0 ? profileOf(*state_) : Report();
  Vector steps;
  for (const OpReport &op : report.ops)
    if (op.cycles.total() > 0)
      steps.emplace_back(
          Map{{"name", op.name}, {"cycles", op.cycles.total()}, {"tiles", op.tiles}});
  const Cycles &cycles = report.cycles;
  profile["simulation"] = Map{{"cycles", cycles.total()},
                              {"phaseCycles", Map{{"compute", cycles.compute},
                                                  {"exchange", cycles.exchange},
                                                  {"sync", cycles.sync},
                                                  {"link", cycles.link},
                                                  {"streaming", cycles.streaming},
                                                  {"host", cycles.host}}},
                              {"steps", steps}};
  return profile;
}

void Engine::reportIntervals(std::ostream &stream) const {
  stream << "start,cycles,name\n";
  int64_t start = 0;
  for (const Report report = profileOf(*state_); const OpReport &op : report.ops)
    if (const int64_t cycles = op.cycles.total(); cycles > 0)
      stream << std::exchange(start, start + cycles) << ',' << cycles << ','
             << std::quoted(op.name, '"', '"') << '\n';
}

Engine::TimerTimePoint Engine::getTimeStamp() const {
  const int64_t cycles =
      state_->all.empty() ? 0 : mapped::cyclesOf(*state_->executable.forTiles.system, state_->all);
  return {std::chrono::steady_clock::now(), static_cast<std::uint64_t>(cycles)};
}

std::string Engine::reportTiming(const TimerTimePoint &start, const TimerTimePoint &end) const {
  std::string host = fmt::format(
      "Host time: {}\n", secondsText(std::chrono::duration<double>(end.host - start.host).count()));
  if (state_->compiled->ordinal)
    return host;
  const quadrel::Target &target = state_->executable.forTiles.system->target;
  const auto cycles = static_cast<int64_t>(end.cycles - start.cycles);
  return host + fmt::format("Time on {}: {}, in {} cycles\n", target.name,
                            secondsText(static_cast<double>(cycles) / target.clockHz),
                            countText(cycles));
}

} // namespace poplar
