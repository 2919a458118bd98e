#include "lib/support/Suggest.hpp"
#include "lib/support/Text.hpp"
#include "runtime/cuda/CudaMachine.hpp"
#include "session/graph/Access.hpp"
#include "session/graph/Compiled.hpp"
#include "session/graph/Runner.hpp"
#include "simulator/Machine.hpp"

#include <chrono>
#include <iostream>

namespace quadrel {

using namespace detail;

class detail::EngineState {
public:
  explicit EngineState(std::shared_ptr<const Compiled> given)
      : compiled(std::move(given)), executable(compiled->executable), streams(executable),
        profile(executable) {}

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
      return last->report();
    return {.gpu = compiled->gpu, .latencySeconds = lastSeconds, .runsPerSecond = 1 / lastSeconds};
  }

  Replicas &loaded() {
    if (replicas.machines.empty())
      fail("the engine is not loaded: call Engine::load first");
    return replicas;
  }

  /// Calls `move` with each replica's machine, the exchange, and where its part of a buffer starts.
  void forEachReplica(const std::map<std::string, Index> &handles, std::string_view kind,
                      const std::string &name, const void *begin, std::optional<const void *> end,
                      const std::function<void(runtime::Machine &, Index, int64_t)> &move) {
    const auto found = handles.find(name);
    if (found == handles.end())
      fail<StreamError>("there is no {} named '{}'{}", kind, name, suggest(name, keysOf(handles)));
    const int64_t each = executable.exchanges[found->second].hostBytes;
    const int64_t needed = each * executable.replicas;
    int64_t given = begin == nullptr ? 0 : needed;
    if (end)
      given = static_cast<const char *>(*end) - static_cast<const char *>(begin);
    if (given < needed)
      fail<StreamError>("{} '{}' moves {} bytes, and is given a buffer of {}", kind, name, needed,
                        given);
    for (Index replica = 0; replica < executable.replicas; ++replica)
      move(*loaded().machines[replica], found->second, replica * each);
  }

  void write(const std::string &name, const void *begin, std::optional<const void *> end) {
    forEachReplica(executable.hostWrites, "host write", name, begin, end,
                   [&](runtime::Machine &machine, Index exchange, int64_t offset) {
                     machine.write(exchange, static_cast<const std::byte *>(begin) + offset);
                   });
  }

  void read(const std::string &name, void *begin, std::optional<const void *> end) {
    forEachReplica(executable.hostReads, "host read", name, begin, end,
                   [&](runtime::Machine &machine, Index exchange, int64_t offset) {
                     machine.read(exchange, static_cast<std::byte *>(begin) + offset);
                   });
  }

  std::shared_ptr<const Compiled> compiled;
  const mapped::Executable &executable;
  Streams streams;
  Replicas replicas;
  std::ostream *printed = &std::cerr;
  bool isRunning = false;

  std::optional<mapped::Clock> last;
  double lastSeconds = 0;
  bool isProfiling = true;
  mapped::Clock profile;
  int64_t profiledRuns = 0;
  double profiledSeconds = 0;
};

namespace {

void requireIdle(const EngineState &state) {
  if (state.isRunning)
    fail("an engine cannot be loaded or run from one of its own callbacks");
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
  const Target &needed = executable.report.target;
  const Target &given = device.getTarget();
  if (given.devices < needed.devices || given.tiles < needed.tiles ||
      given.tileBytes < needed.tileBytes)
    fail("the graph is for {} chips of {} tiles of {} bytes, and the device has {} of {} of {}",
         needed.devices, needed.tiles, needed.tileBytes, given.devices, given.tiles,
         given.tileBytes);
  requireIdle(*state_);
  requireFit(executable.report);
  state_->replicas = {};
  Replicas replicas;
  const Cache cache{.folder = CacheFolder::ofEnvironment(), .keepsInProcess = true};
  for (std::uint32_t replica = 0; replica < executable.replicas; ++replica) {
    const std::optional<int> &ordinal = state_->compiled->ordinal;
    runtime::Machine &machine = *replicas.machines.emplace_back(
        ordinal ? runtime::makeCudaMachine(executable, {.ordinal = *ordinal, .cache = cache})
                : simulator::makeMachine(executable, cache));
    machine.write(executable.initialExchange, executable.initialBytes.data());
    for (const Index exchange : executable.replicaIndices)
      machine.write(exchange, reinterpret_cast<const std::byte *>(&replica));
  }
  state_->replicas = std::move(replicas);
}

void Engine::run(unsigned program, const std::string &) {
  EngineState &state = *state_;
  if (program >= state.executable.programs.size())
    fail<IndexError>("there is no program {}: the engine has {}", program,
                     state.executable.programs.size());
  requireIdle(state);
  state.isRunning = true;
  const std::shared_ptr<bool> guard(&state.isRunning, [](bool *flag) { *flag = false; });
  const auto start = std::chrono::steady_clock::now();
  state.last = runProgram(state.executable, state.executable.programs[program], state.loaded(),
                          state.streams, *state.printed);
  state.lastSeconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (state.isProfiling) {
    state.profile.add(*state.last);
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
  printMemory(stream, state.executable.report);
  if (state.compiled->ordinal) {
    stream << fmt::format("\nExecution, of {} runs on {}:\n  Time: {}\n", state.profiledRuns,
                          state.compiled->gpu, secondsText(state.profiledSeconds));
    return;
  }
  const bool hasRun = state.profiledRuns > 0;
  stream << (hasRun ? fmt::format("\nExecution, of {} run{}:\n", state.profiledRuns,
                                  state.profiledRuns == 1 ? "" : "s")
                    : "\nExecution, estimated:\n");
  printCycles(stream, hasRun ? state.profile.report() : measure(state.executable),
              options.get("showExecutionSteps", "") == "true");
}

void Engine::enableExecutionProfiling() { state_->isProfiling = true; }
void Engine::disableExecutionProfiling() { state_->isProfiling = false; }

void Engine::resetExecutionProfile() {
  state_->profile = mapped::Clock(state_->executable);
  state_->profiledRuns = 0;
  state_->profiledSeconds = 0;
}

} // namespace quadrel
