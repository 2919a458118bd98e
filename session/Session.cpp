#include "lib/support/Fail.hpp"
#include "runtime/cuda/CudaExecutable.hpp"
#include "session/Agree.hpp"
#include "session/Bind.hpp"
#include "session/Dimensions.hpp"
#include "session/ModelState.hpp"
#include "session/Options.hpp"
#include "session/Partitions.hpp"
#include "session/RandomSeed.hpp"
#include "session/SessionState.hpp"

namespace quadrel {
namespace {

using namespace session;

std::shared_ptr<const frontend::FrontEnd> supported(const Model &model) {
  frontEndOf(model).requireSupported();
  return detail::ModelState::of(model).frontEnd;
}

/// Runs a variant that the caller has locked, and reads its results. State is a placeholder.
std::vector<Array> execute(Variant &variant, const frontend::Bindings &bindings) {
  runtime::Executable &device = *variant.loaded->device;
  writeArguments(variant, bindings);
  const Stopwatch stopwatch;
  device.execute();
  variant.lastRunSeconds = stopwatch.seconds();
  const ir::Function &function = variant.segment.function();
  std::vector<Array> results(function.outputs().size());
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    const TensorType &type = function.type(function.outputs()[i].value);
    const bool stays = variant.segment.module.updates.contains(i);
    results[i] = stays ? frontend::placeholder(type.dtype, type.shape) : device.read(i);
  }
  return results;
}

/// Other threads may run the variant meanwhile, so that their copies overlap its kernels.
std::vector<Array> executeOnGpu(Variant &variant, const frontend::Bindings &bindings,
                                std::unique_lock<std::mutex> &lock) {
  lock.unlock();
  std::vector<Array> arguments;
  arguments.reserve(variant.segment.parameters.size());
  for (size_t i = 0; i < variant.segment.parameters.size(); ++i)
    arguments.push_back(variant.segment.argument(i, bindings));
  std::vector<Array> results = variant.gpu()->run(arguments);
  lock.lock();
  return results;
}

/// `more`, and what it leaves open from `base`.
Sizes merged(const Sizes &base, Sizes more) {
  more.dims.insert(base.dims.begin(), base.dims.end());
  more.shapes.insert(base.shapes.begin(), base.shapes.end());
  return more;
}

} // namespace

void session::writeArguments(Variant &variant, const frontend::Bindings &bindings) {
  const ir::Function &function = variant.segment.function();
  for (size_t i = 0; i < variant.segment.parameters.size(); ++i) {
    const Array argument = variant.segment.argument(i, bindings);
    const TensorType &type = function.type(function.parameters()[i]);
    // State may be on the device already, or be empty and have room there.
    if (!frontend::isPlaceholder(argument) || variant.mode == StateMode::None)
      variant.loaded->device->write(i,
                                    argument.size() > 0 ? argument : Array(type.dtype, type.shape));
  }
}

namespace detail {

SessionState::SessionState(Model model, const SessionOptions &options)
    : model_(std::move(model)), options_(resolve(options)), plan_(StatePlan::of(model_, options_)),
      variants_(supported(model_), plan_, makeBackend(options_, cacheOf(model_)),
                options_.maxVariants),
      store_(model_, plan_, options_.sizes), seed_(sessionSeed(options_)) {
  Dimensions::validate(model_, options_.sizes);
  if (!gpuOrdinal(options_))
    attachment_ = attach(options.target, options_.devices, options_.partition);
}

std::unique_lock<std::mutex> SessionState::lockDevice(const Run &run) {
  std::unique_lock lock = variants_.lockLoaded(*run.variant);
  if (!run.variant->loaded->device) {
    lock.unlock();
    remember(run);
    reportOf(run).requireFit();
  }
  if (runtime::CudaExecutable *gpu = run.variant->gpu(); gpu != nullptr && run.tunes) {
    const Stopwatch stopwatch;
    gpu->tune();
    run.variant->compileSeconds += stopwatch.seconds();
  }
  return lock;
}

std::vector<Data> SessionState::run(const Inputs &inputs, Run &run, const Observer &observe) {
  run = {.tunes = run.tunes};
  if (plan_.links.empty())
    return runSegments(inputs, StateMode::None, run, observe);
  const std::lock_guard lock(stateMutex_);
  if (observe)
    return runSegments(store_.spelledOut(inputs), StateMode::None, run, observe);
  const StateStore::Feed feed = store_.feed(inputs, variants_);
  run.variant = feed.variant;
  std::vector<Data> outputs = runSegments(feed.inputs, feed.mode, run, {});
  store_.take(feed, outputs);
  return outputs;
}

frontend::Bindings SessionState::begin(const Inputs &inputs, Run &run) {
  faults_->raise();
  frontend::Bindings bindings = session::bind(model_, inputs);
  bindings.run = runs_++;
  bindings.seed = seed_ ? *seed_ : drawSeed();
  run.sizes = withShapesOf(inputs, store_.sizes());
  if (!run.sizes.dims.empty())
    Dimensions::validate(model_, run.sizes);
  run.tunes |= !hasStarted_.exchange(true);
  return bindings;
}

std::vector<Data> SessionState::runSegments(const Inputs &inputs, StateMode mode, Run &run,
                                            const Observer &observe) {
  frontend::Bindings bindings = begin(inputs, run);
  for (;; run.variant.reset()) {
    if (!run.variant)
      run.variant = variants_.find(bindings, mode);
    const frontend::Segment &segment = run.variant->segment;
    segment.checkIndices(bindings);
    agreeWithRanks(segment, bindings, options_);
    std::unique_lock lock = lockDevice(run);
    if (mode != StateMode::None)
      store_.surrender();
    std::vector<Array> results = run.variant->gpu() != nullptr && mode == StateMode::None
                                     ? executeOnGpu(*run.variant, bindings, lock)
                                     : execute(*run.variant, bindings);
    if (segment.decision) {
      run.earlier.append(run.variant->report());
      run.earlierCompileSeconds += run.variant->compileSeconds;
    }
    lock.unlock();
    if (observe)
      observe(segment, bindings, results);
    if (auto finished = segment.finish(std::move(results), bindings)) {
      remember(run);
      return std::move(*finished);
    }
  }
}

// Segments after the first depend on data, so there is no telling which of them a run will need.
void SessionState::prepare(const Sizes &sizes, const Inputs &inputs) {
  const Sizes wanted = merged(options_.sizes, sizes);
  const Inputs all = withPlaceholders(model_, wanted, inputs);
  std::unique_lock lock(stateMutex_);
  const StateMode mode = store_.mode();
  lock.unlock();
  hasStarted_ = true;
  lockDevice({.sizes = withShapesOf(all, wanted),
              .variant = variants_.find(session::bind(model_, all), mode),
              .tunes = true});
}

Data SessionState::readState(size_t output) {
  const std::lock_guard lock(stateMutex_);
  return store_.read(output);
}

void SessionState::resetState() {
  const std::lock_guard lock(stateMutex_);
  store_.reset();
}

void SessionState::remember(Run run) {
  // The run before is destroyed after the lock is gone: it may hold the last use of a variant.
  const std::lock_guard lock(lastRunMutex_);
  std::swap(lastRun_, run);
}

Report SessionState::reportOf(Run run) const {
  if (!run.variant)
    fail<Error>("the session has not run yet, so it has no report; use check for one with no run");
  const std::lock_guard lock(run.variant->mutex);
  run.earlier.append(run.variant->report());
  return run.earlier.finish(model_, options_, run.sizes);
}

Report SessionState::lastReport() const {
  std::unique_lock lock(lastRunMutex_);
  Run run = lastRun_;
  lock.unlock();
  return reportOf(std::move(run));
}

} // namespace detail

Session::Session(const Model &model, const SessionOptions &options)
    : state_(std::make_shared<detail::SessionState>(model, options)) {}

const Model &Session::model() const { return state_->model(); }

std::vector<Data> Session::run(const Inputs &inputs) const {
  detail::SessionState::Run run;
  return state_->run(inputs, run);
}

Data Session::readState(size_t output) const { return state_->readState(output); }

void Session::resetState() const { state_->resetState(); }

void Session::prepare(const Sizes &sizes, const Inputs &inputs) const {
  state_->prepare(sizes, inputs);
}

Report Session::report() const { return state_->lastReport(); }

} // namespace quadrel
