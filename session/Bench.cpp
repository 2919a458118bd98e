#include "session/Bind.hpp"
#include "session/Options.hpp"
#include "session/SessionState.hpp"
#include "session/Timings.hpp"

namespace quadrel {

using namespace session;

Timing Session::bench(const Inputs &inputs, const BenchOptions &options) const {
  Timing timing = planTiming(options, gpuOrdinal(state_->options()).has_value());
  const Inputs all = seedInputs(model(), state_->options().sizes, inputs);
  // The runs have a state of their own, which each starts from the inputs.
  const std::unique_ptr<StateStore> store = state_->newStore();
  HostCall call;
  detail::SessionState::Run run;
  const auto runOnce = [&](const detail::SessionState::Observer &observe) {
    StateStore::Step step(*store, all);
    run = {.tunes = true};
    state_->run(call, all, state_->plan().links.empty() ? nullptr : &step, run, observe);
  };
  frontend::Bindings bindings;
  runOnce([&](const auto &, const frontend::Bindings &used, const auto &) { bindings = used; });
  const std::shared_ptr<Variant> variant = run.variant;
  const bool isOneProgram = run.earlier.segments() == 0;
  timing.transfers |= !isOneProgram;
  {
    const std::lock_guard lock(variant->mutex);
    timing.compileSeconds = run.earlierCompileSeconds + variant->compileSeconds;
    if (isOneProgram)
      timing.kernels = variant->loaded->kernels;
    if (!timing.transfers) {
      // Another thread may have run the variant meanwhile, on the session's own buffers.
      StateStore::Step step(*store, all);
      step.bind(*variant);
      writeArguments(*variant, bindings);
      measure(timing, [&] { variant->loaded->executable->execute(); });
    }
  }
  if (timing.transfers)
    measure(timing, [&] { runOnce({}); });
  const Report report = state_->reportOf(run);
  timing.device = report.gpu.empty() ? report.target.name : report.gpu;
  if (report.gpu.empty())
    timing.simulatedSeconds = report.latencySeconds;
  return timing;
}

} // namespace quadrel
