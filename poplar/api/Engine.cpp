#include "lib/storage/Digest.hpp"
#include "lib/storage/Encoding.hpp"
#include "poplar/api/EngineState.hpp"

#include <chrono>

namespace poplar {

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
  const quadrel::Target &needed = executable.forTiles.system->target;
  const quadrel::Target &given = device.getTarget();
  if (given.devices < needed.devices || given.tiles < needed.tiles ||
      given.tileBytes < needed.tileBytes)
    fail("the graph is for {} chips of {} tiles of {} bytes, and the device has {} of {} of {}",
         needed.devices, needed.tiles, needed.tileBytes, given.devices, given.tiles,
         given.tileBytes);
  requireIdle(*state_);
  const mapped::DeviceProgram &program = executable.running();
  requireFit(describe(program));
  state_->runner.reset();
  if (state_->peers.areSeveral())
    state_->peers.requireSame("the graph", digest(encode(program.system->ops)));
  const Cache cache{.folder = CacheFolder::ofEnvironment(), .keepsInProcess = true};
  const Compiled &compiled = *state_->compiled;
  std::vector<std::unique_ptr<mapped::Chip>> chips(program.system->chips.size());
  for (int64_t chip = 0; chip < std::ssize(chips); ++chip)
    if (state_->peers.has(chip / program.chipsPerReplica))
      chips[chip] = compiled.ordinal ? makeGpuChip(program, chip, cache, *compiled.ordinal)
                                     : makeSimulatedChip(program, chip, cache, compiled.isChecked);
  state_->runner.emplace(executable, std::move(chips), state_->streams, state_->peers);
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
  addTimes(state.all, *state.last);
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
  const std::span bytes = state_->streams.row(handle, row, replica);
  state_->peers.share(replica, bytes);
  std::ranges::copy(bytes, static_cast<std::byte *>(elements));
}

void Engine::setPrintTensorStream(std::ostream &stream) { state_->printed = &stream; }
Report Engine::report() const { return state_->report(); }

} // namespace poplar
