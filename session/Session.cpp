#include "runtime/cuda/QueuedRun.hpp"
#include "session/SessionState.hpp"

#include <algorithm>

namespace quadrel {

using session::StateStore;

Session::Session(const Model &model, const SessionOptions &options)
    : state_(std::make_shared<detail::SessionState>(model, options)) {}

const Model &Session::model() const { return state_->model(); }

std::vector<Data> Session::run(const Inputs &inputs) const {
  session::HostCall call;
  return state_->run(call, inputs);
}

std::vector<GpuArray> Session::enqueue(const GpuArrays &inputs, GpuStream stream,
                                       const Inputs &hostInputs, const GpuArrays &outputs) const {
  session::StreamCall call(model(), state_->gpu(), state_->streams(), inputs, outputs, stream);
  state_->run(call, call.inputsWith(hostInputs, state_->plan()));
  runtime::releaseFinishedRuns();
  return call.takeResults();
}

bool Session::isState(size_t output) const {
  return std::ranges::count(state_->plan().links, std::optional(output),
                            &session::StateLink::output) > 0;
}

Data Session::readState(size_t output) const {
  return state_->withStore([&](const StateStore &store) { return store.read(output); });
}

void Session::resetState() const {
  state_->withStore([](StateStore &store) { store.reset(); });
}

void Session::copyStateFrom(const Session &other) const {
  // Through a third store, so that no thread holds both sessions' locks.
  const std::unique_ptr<StateStore> copy = state_->newStore();
  other.state_->withStore([&](const StateStore &store) { copy->copyFrom(store); });
  state_->withStore([&](StateStore &store) { store.copyFrom(*copy); });
}

void Session::prepare(const Sizes &sizes, const Inputs &inputs) const {
  state_->prepare(sizes, inputs);
}

int64_t Session::compileCount() const { return state_->compileCount(); }

Report Session::report() const { return state_->lastReport(); }

} // namespace quadrel
