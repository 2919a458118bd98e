// The run loop, which serves every device and every front end.

#include "session/SessionState.hpp"

#include "lib/frontend/ModelState.hpp"
#include "lib/support/Fail.hpp"
#include "runtime/cuda/CudaExecutable.hpp"
#include "session/Agree.hpp"
#include "session/Bind.hpp"
#include "session/Dimensions.hpp"
#include "session/Options.hpp"
#include "session/Partitions.hpp"
#include "session/RandomSeed.hpp"
#include "session/state/Capacity.hpp"

namespace quadrel::detail {
namespace {

using namespace session;

Model supported(Model model) {
  frontEndOf(model).requireSupported();
  return model;
}

/// `more`, and what it leaves open from `base`.
Sizes merged(const Sizes &base, Sizes more) {
  more.dims.insert(base.dims.begin(), base.dims.end());
  more.shapes.insert(base.shapes.begin(), base.shapes.end());
  return more;
}

} // namespace

SessionState::SessionState(Model model, const SessionOptions &options,
                           std::shared_ptr<session::Device> device)
    : model_(supported(std::move(model))), options_(resolve(options)),
      plan_(StatePlan::of(model_, options_)), sizes_(plan_.withoutTime(model_, options_.sizes)),
      device_(device ? std::move(device) : openDevice(options_)), gpu_(gpuOrdinal(options_)),
      variants_(model_, plan_, options_, device_), buckets_(frontEndOf(model_).inputs()),
      store_(newStore()), seed_(sessionSeed(options_)) {
  Dimensions::validate(model_, options_.sizes);
  if (!gpu_)
    attachment_ = attach(options.target, options_.devices, options_.partition);
}

std::unique_ptr<StateStore> SessionState::newStore() const {
  return std::make_unique<StateStore>(model_, plan_, sizes_, device_);
}

std::unique_lock<std::mutex> SessionState::lockCompiled(const Run &run) {
  std::unique_lock lock = variants_.lockLoaded(*run.variant);
  if (!run.variant->loaded->executable) {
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

std::vector<Data> SessionState::run(Call &call, const Inputs &inputs, const GivenBuffers &buffers) {
  // A simulated run stands for a chip's at those very sizes, and must cost what `check` says.
  Run record{.mayPad = gpu_ && buckets_.isPossible() && call.mayPad()};
  if (plan_.links.empty())
    return run(call, inputs, nullptr, record);
  return withStore([&](StateStore &store) {
    StateStore::Step step(store, inputs, buffers);
    return run(call, step.inputs(), &step, record);
  });
}

std::vector<Data> SessionState::run(Call &call, const Inputs &inputs, StateStore::Step *step,
                                    Run &run, const Observer &observe) {
  streams_.faults->raise();
  frontend::Bindings bindings = session::bind(model_, inputs);
  bindings.run = runs_++;
  run.sizes = withShapesOf(inputs, sizes_);
  run.tunes |= !hasStarted_.exchange(true);
  if (!run.sizes.dims.empty())
    Dimensions::validate(model_, run.sizes);
  if (step == nullptr && run.mayPad && !variants_.has(bindings))
    if (std::optional<std::vector<Data>> outputs = runPadded(call, inputs, bindings, run))
      return std::move(*outputs);
  if (step == nullptr)
    return runSegments(call, inputs, std::move(bindings), nullptr, run, observe);

  const Run start = run;
  StateSizes sizes(plan_, std::move(bindings), step->heldCapacity());
  std::vector<Data> outputs = sizes.serve([&](frontend::Bindings sized) {
    run = start;
    for (const std::string &assumption : sizes.assumptions())
      run.earlier.assume(assumption);
    return runSegments(call, inputs, std::move(sized), step, run, observe);
  });
  step->finish(outputs);
  return outputs;
}

std::optional<std::vector<Data>> SessionState::runPadded(Call &call, const Inputs &inputs,
                                                         const frontend::Bindings &exact,
                                                         const Run &start) {
  while (const std::optional<frontend::Bindings> padded = buckets_.pad(exact)) {
    try {
      Run run = start;
      run.earlier.assume(
          fmt::format("a length of {} is padded to {}", padded->length, padded->growth->capacity));
      return runSegments(call, inputs, *padded, nullptr, run, {}, &exact);
    } catch (const frontend::NeedsCapacity &) {
      buckets_.noteNeedsCapacity(*padded);
    } catch (const frontend::NeedsExactSizes &) {
      buckets_.noteNeedsExactSizes(*padded);
    } catch (const runtime::OutOfGpuMemory &) {
      buckets_.noteNeedsExactSizes(*padded);
    }
  }
  return {};
}

std::vector<Data> SessionState::runSegments(Call &call, const Inputs &inputs,
                                            frontend::Bindings bindings, StateStore::Step *step,
                                            Run &run, const Observer &observe,
                                            const frontend::Bindings *unpadded) {
  for (;;) {
    run.variant = call.choose(bindings, [&] { return variants_.find(bindings, step != nullptr); });
    Variant &variant = *run.variant;
    const frontend::Segment &segment = variant.segment;
    segment.checkIndices(unpadded != nullptr ? *unpadded : bindings);
    // Drawing one is a call into the system, which a short run would notice.
    if (std::ranges::count(segment.parameters, frontend::Segment::Source::Kind::SeededCounter,
                           &frontend::Segment::Source::kind) > 0)
      bindings.seed = seed_ ? *seed_ : drawSeed();
    agreeWithRanks(segment, inputs, options_);
    if (step != nullptr)
      step->switchTo(run.variant);

    std::unique_lock lock = lockCompiled(run);
    if (step != nullptr)
      step->bind(variant);
    bool hasEnded = false;
    try {
      std::vector<Array> results = call.execute(variant, bindings, lock);
      hasEnded = true;
      if (segment.decision) {
        run.earlier.append(variant.report());
        run.earlierCompileSeconds += variant.compileSeconds;
      }
      lock.unlock();
      if (observe)
        observe(segment, bindings, results);
      if (auto outputs = segment.finish(std::move(results), bindings)) {
        closeOpenAxes(segment, bindings.length, *outputs);
        remember(run);
        return std::move(*outputs);
      }
    } catch (...) {
      if (step != nullptr)
        step->abandon(hasEnded);
      throw;
    }
  }
}

// Segments after the first depend on data, so there is no telling which of them a run will need.
SessionState::Run SessionState::prepare(const Sizes &sizes, const Inputs &inputs, bool tunes) {
  const Sizes wanted = merged(options_.sizes, sizes);
  const Inputs all = withPlaceholders(model_, wanted, inputs);
  const std::shared_ptr<Variant> variant =
      StateSizes(plan_, session::bind(model_, all)).serve([&](const frontend::Bindings &bindings) {
        return variants_.find(bindings, !plan_.links.empty());
      });
  hasStarted_ = true;
  Run run{.sizes = withShapesOf(all, wanted), .variant = variant, .tunes = tunes};
  lockCompiled(run);
  return run;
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

} // namespace quadrel::detail
