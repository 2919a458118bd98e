#include "lib/support/Suggest.hpp"
#include "lib/support/Text.hpp"
#include "poplar/engine/Reports.hpp"
#include "poplar/api/Access.hpp"
#include "poplar/api/Compiled.hpp"
#include "poplar/engine/Runner.hpp"

#include <chrono>
#include <iostream>

namespace quadrel {

using namespace detail;

class detail::EngineState {
public:
  explicit EngineState(std::shared_ptr<const Compiled> given)
      : compiled(std::move(given)), executable(compiled->executable), streams(executable) {}

  /// A destructor cannot throw, and the report of the compiled graph is in the file already.
  ~EngineState() {
    try {
      if (last && !environment("QUADREL_REPORT").empty())
        saveReport(report());
    } catch (const std::exception &error) {
      std::cerr << "error: " << error.what() << '\n';
    }
  }

  Report report() const {
    if (!last)
      return measure(executable);
    if (!compiled->ordinal)
      return describeRuns(executable, *last);
    return {.gpu = compiled->gpu, .latencySeconds = lastSeconds, .runsPerSecond = 1 / lastSeconds};
  }

  mapped::Runner &loaded() {
    if (!runner)
      fail("the engine is not loaded: call Engine::load first");
    return *runner;
  }

  /// Calls `move` with the port, each replica, and where that one's part of a buffer starts.
  void forEachReplica(const std::map<std::string, mapped::Port> &handles, std::string_view kind,
                      const std::string &name, const void *begin, std::optional<const void *> end,
                      const std::function<void(const mapped::Port &, Index, int64_t)> &move) {
    const auto found = handles.find(name);
    if (found == handles.end())
      fail<StreamError>("there is no {} named '{}'{}", kind, name, suggest(name, keysOf(handles)));
    const int64_t each = found->second.type.byteSize();
    const int64_t needed = each * executable.replicas;
    int64_t given = begin == nullptr ? 0 : needed;
    if (end)
      given = static_cast<const char *>(*end) - static_cast<const char *>(begin);
    if (given < needed)
      fail<StreamError>("{} '{}' moves {} bytes, and is given a buffer of {}", kind, name, needed,
                        given);
    for (Index replica = 0; replica < executable.replicas; ++replica)
      move(found->second, replica, replica * each);
  }

  void write(const std::string &name, const void *begin, std::optional<const void *> end) {
    forEachReplica(executable.running().hostWrites, "host write", name, begin, end,
                   [&](const mapped::Port &port, Index replica, int64_t offset) {
                     loaded().write(port, replica, static_cast<const std::byte *>(begin) + offset);
                   });
  }

  void read(const std::string &name, void *begin, std::optional<const void *> end) {
    forEachReplica(executable.running().hostReads, "host read", name, begin, end,
                   [&](const mapped::Port &port, Index replica, int64_t offset) {
                     loaded().read(port, replica, static_cast<std::byte *>(begin) + offset);
                   });
  }

  std::shared_ptr<const Compiled> compiled;
  const mapped::Executable &executable;
  Streams streams;
  std::optional<mapped::Runner> runner;
  std::ostream *printed = &std::cerr;
  bool isRunning = false;

  /// How often the last run took each step, and the profiled runs together. On a GPU both are empty.
  std::optional<tile::SystemPrices> last;
  double lastSeconds = 0;
  bool isProfiling = true;
  tile::SystemPrices profile;
  int64_t profiledRuns = 0;
  double profiledSeconds = 0;
};

namespace {

void requireIdle(const EngineState &state) {
  if (state.isRunning)
    fail("an engine cannot be loaded or run from one of its own callbacks");
}

void addTimes(tile::SystemPrices &sum, const tile::SystemPrices &more) {
  if (sum.empty()) {
    sum = more;
    return;
  }
  for (size_t chip = 0; chip < more.size(); ++chip)
    for (size_t step = 0; step < more[chip].size(); ++step)
      sum[chip][step].times += more[chip][step].times;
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

Engine::Engine(const Executable &executable, const OptionFlags &) {
  if (!Access::compiled(executable))
    fail("an Engine is given an Executable that no graph was compiled to");
  state_ = std::make_unique<EngineState>(Access::compiled(executable));
}

Engine::Engine(Engine &&other) noexcept = default;
Engine &Engine::operator=(Engine &&other) noexcept = default;
Engine::~Engine() = default;

void Engine::load(const Device &device) {
  const mapped::Executable &executable = state_->executable;
  const Target &needed = executable.forTiles.system->target;
  const Target &given = device.getTarget();
  if (given.devices < needed.devices || given.tiles < needed.tiles ||
      given.tileBytes < needed.tileBytes)
    fail("the graph is for {} chips of {} tiles of {} bytes, and the device has {} of {} of {}",
         needed.devices, needed.tiles, needed.tileBytes, given.devices, given.tiles,
         given.tileBytes);
  requireIdle(*state_);
  const mapped::DeviceProgram &program = executable.running();
  requireFit(describe(program));
  state_->runner.reset();
  const Cache cache{.folder = CacheFolder::ofEnvironment(), .keepsInProcess = true};
  const Compiled &compiled = *state_->compiled;
  std::vector<std::unique_ptr<mapped::Chip>> chips(program.system->chips.size());
  for (int64_t chip = 0; chip < std::ssize(chips); ++chip)
    chips[chip] = compiled.ordinal ? makeGpuChip(program, chip, cache, *compiled.ordinal)
                                   : makeSimulatedChip(program, chip, cache, compiled.isChecked);
  state_->runner.emplace(executable, std::move(chips), state_->streams);
}

void Engine::run(unsigned program, const std::string &) {
  EngineState &state = *state_;
  if (program >= state.executable.programs)
    fail<IndexError>("there is no program {}: the engine has {}", program,
                     state.executable.programs);
  requireIdle(state);
  state.isRunning = true;
  const std::shared_ptr<bool> guard(&state.isRunning, [](bool *flag) { *flag = false; });
  const auto start = std::chrono::steady_clock::now();
  state.loaded().run(program, *state.printed);
  state.last = state.compiled->ordinal ? tile::SystemPrices() : state.runner->prices();
  state.lastSeconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (state.isProfiling) {
    addTimes(state.profile, *state.last);
    state.profiledSeconds += state.lastSeconds;
    ++state.profiledRuns;
  }
}

void Engine::connectStream(const std::string &handle, void *begin, void *end) {
  state_->streams.connect(handle, {}, static_cast<std::byte *>(begin),
                          static_cast<std::byte *>(end));
}

void Engine::connectStream(const std::string &handle, void *elements) {
  state_->streams.connect(handle, {}, static_cast<std::byte *>(elements), {});
}

void Engine::connectStream(const std::string &handle, unsigned replica, void *begin, void *end) {
  state_->streams.connect(handle, replica, static_cast<std::byte *>(begin),
                          static_cast<std::byte *>(end));
}

void Engine::connectStreamToCallback(const std::string &handle, StreamCallbackHandle callback) {
  state_->streams.connect(handle, {}, std::exchange(callback.call_, {}));
}

void Engine::connectStreamToCallback(const std::string &handle, unsigned replica,
                                     StreamCallbackHandle callback) {
  state_->streams.connect(handle, replica, std::exchange(callback.call_, {}));
}

void Engine::writeTensor(const std::string &handle, const void *begin, const void *end) {
  state_->write(handle, begin, end);
}

void Engine::writeTensor(const std::string &handle, const void *elements) {
  state_->write(handle, elements, {});
}

void Engine::readTensor(const std::string &handle, void *begin, void *end) {
  state_->read(handle, begin, end);
}

void Engine::readTensor(const std::string &handle, void *elements) {
  state_->read(handle, elements, {});
}

void Engine::copyToRemoteBuffer(const void *elements, const std::string &handle, size_t row,
                                unsigned replica) {
  const std::span bytes = state_->streams.row(handle, row, replica);
  std::copy_n(static_cast<const std::byte *>(elements), bytes.size(), bytes.begin());
}

void Engine::copyFromRemoteBuffer(const std::string &handle, void *elements, size_t row,
                                  unsigned replica) {
  std::ranges::copy(state_->streams.row(handle, row, replica), static_cast<std::byte *>(elements));
}

void Engine::setPrintTensorStream(std::ostream &stream) { state_->printed = &stream; }
Report Engine::report() const { return state_->report(); }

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
  printCycles(stream, hasRun ? describeRuns(state.executable, state.profile) : measure(state.executable),
              options.get("showExecutionSteps", "") == "true");
}

void Engine::enableExecutionProfiling() { state_->isProfiling = true; }
void Engine::disableExecutionProfiling() { state_->isProfiling = false; }

void Engine::resetExecutionProfile() {
  state_->profile.clear();
  state_->profiledRuns = 0;
  state_->profiledSeconds = 0;
}

} // namespace quadrel
