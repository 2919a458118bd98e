#include "quadrel/TrainingSession.hpp"

#include "lib/support/Fail.hpp"
#include "lib/train/Step.hpp"
#include "runtime/Transport.hpp"
#include "runtime/cuda/Resources.hpp"
#include "session/Options.hpp"
#include "session/RandomSeed.hpp"
#include "session/training/Checkpoint.hpp"
#include "session/training/Options.hpp"
#include "session/training/StepRunner.hpp"

#include <list>

namespace quadrel {

using namespace session;

namespace detail {

class TrainingState {
public:
  using Signature = std::map<std::string, TensorType>;

  struct Step {
    Step(Signature signature, StepModel model, std::shared_ptr<Device> device)
        : signature(std::move(signature)), runner(std::move(model), std::move(device)) {}

    Signature signature;
    StepRunner runner;
  };

  TrainingState(const Trainable &source, const TrainingOptions &given, SessionOptions settings)
      : training(validated(given)), options(std::move(settings)),
        variables(weightsOf(source), training.optimizer, sessionSeed(options).value_or(drawSeed())),
        source_(source), device_(openDevice(resolve(options))) {
    if (!options.state.empty())
      fail("a TrainingSession takes no 'state' option");
    // The first values are let go as they reach the device.
    if (auto *weights = std::get_if<NamedArrays>(&source_.weights))
      weights->clear();
  }

  Loss step(const Batch &batch) {
    validateLearningRate(batch.learningRate);
    Signature signature;
    for (const auto &[name, data] : batch.inputs)
      signature[name] = {data.tensor().type(), data.tensor().shape()};
    if (const auto kept = std::ranges::find(steps_, signature, &Step::signature);
        kept != steps_.end())
      steps_.splice(steps_.begin(), steps_, kept);
    else
      addStep(std::move(signature), batch.inputs);
    StepRunner &runner = steps_.front().runner;
    // As in a Session, only the first shapes are tuned.
    const bool tunes = steps_.size() == 1;
    try {
      runner.prepare(variables, tunes);
    } catch (const runtime::OutOfGpuMemory &) {
      if (steps_.size() == 1)
        throw;
      keepSteps(1);
      runner.prepare(variables, tunes);
    }
    return runner.run(batch);
  }

  void restore(const NamedArrays &values) {
    // A compiled step has its frozen weights in it.
    const auto changesFrozenWeight = [&](const auto &value) {
      return variables.isWeight(value.first) &&
             !steps_.front().runner.variables().contains(value.first) &&
             !variables.holds(value.first, value.second);
    };
    if (!steps_.empty() && std::ranges::any_of(values, changesFrozenWeight))
      keepSteps(0);
    variables.writeAll(values);
  }

  int64_t compileCount() const {
    int64_t count = droppedCompiles_;
    for (const Step &step : steps_)
      count += step.runner.compileCount();
    return count;
  }

  Report report() const {
    if (steps_.empty())
      fail<Error>("the session has taken no step yet, so it has no report; use check for one");
    return steps_.front().runner.report();
  }

  std::mutex mutex;
  const TrainingOptions training;
  const SessionOptions options;
  Variables variables;

private:
  void addStep(Signature signature, const Inputs &inputs) {
    const Step &step = steps_.emplace_front(
        std::move(signature),
        StepModel::of(source_, variables.weights(), training, options, inputs), device_);
    // What one step trains must not be a constant in another.
    keepSteps(step.runner.variables() == steps_.back().runner.variables() ? options.maxVariants
                                                                          : 1);
  }

  void keepSteps(size_t count) {
    for (; steps_.size() > count; steps_.pop_back())
      droppedCompiles_ += steps_.back().runner.compileCount();
  }

  Trainable source_;
  std::shared_ptr<Device> device_;
  /// The most recently used comes first.
  std::list<Step> steps_;
  int64_t droppedCompiles_ = 0;
};

} // namespace detail

Trainable::Trainable(const Model &model)
    : weights(model), trace([model](const Inputs &) { return model; }) {}

double Loss::value() const {
  const auto *onGpu = std::get_if<GpuArray>(&value_);
  return valueAt(onGpu != nullptr ? onGpu->read() : std::get<Array>(value_), 0);
}

TrainingSession::TrainingSession(const Trainable &model, const TrainingOptions &training,
                                 const SessionOptions &options)
    : state_(std::make_shared<detail::TrainingState>(model, training, options)) {}

Loss TrainingSession::step(const Inputs &inputs, std::optional<double> learningRate) const {
  return enqueue({}, 0, inputs, learningRate);
}

Loss TrainingSession::enqueue(const GpuArrays &inputs, GpuStream stream, const Inputs &hostInputs,
                              std::optional<double> learningRate) const {
  Batch batch{hostInputs, inputs, stream,
              learningRate.value_or(state_->training.optimizer.learningRate)};
  for (const auto &[name, array] : inputs)
    if (!batch.inputs.emplace(name, frontend::placeholder(array.type(), array.shape())).second)
      fail("input '{}' is given both on the host and on the GPU", name);
  const std::lock_guard lock(state_->mutex);
  return state_->step(batch);
}

NamedArrays TrainingSession::weights() const {
  const std::lock_guard lock(state_->mutex);
  NamedArrays arrays;
  for (const auto &[name, weight] : state_->variables.weights())
    arrays[name] = weight->array().clone();
  return arrays;
}

int64_t TrainingSession::stepCount() const {
  const std::lock_guard lock(state_->mutex);
  return Scalar::at(state_->variables.read(train::stepsName), 0).integer();
}

double TrainingSession::lossScale() const {
  const std::lock_guard lock(state_->mutex);
  return valueAt(state_->variables.read(train::scaleName), 0);
}

void TrainingSession::save(const std::filesystem::path &path) const {
  std::unique_lock lock(state_->mutex);
  const Checkpoint checkpoint{nameOf(state_->training.optimizer.kind), state_->variables.readAll()};
  lock.unlock();
  runtime::Transport *job = runtime::jobTransport();
  if (job == nullptr || job->rank() == 0)
    checkpoint.save(path);
  if (job != nullptr)
    job->barrier({"saving a checkpoint"});
}

void TrainingSession::restore(const std::filesystem::path &path) const {
  const Checkpoint checkpoint = Checkpoint::load(path);
  const std::lock_guard lock(state_->mutex);
  if (const std::string own = nameOf(state_->training.optimizer.kind); checkpoint.optimizer != own)
    fail("cannot restore '{}': its optimiser is {}, and this session's is {}", path.string(),
         checkpoint.optimizer, own);
  if (const std::optional<std::string> why = state_->variables.mismatch(checkpoint.tensors))
    fail("cannot restore '{}': {}", path.string(), *why);
  state_->restore(checkpoint.tensors);
}

int64_t TrainingSession::compileCount() const {
  const std::lock_guard lock(state_->mutex);
  return state_->compileCount();
}

Report TrainingSession::report() const {
  const std::lock_guard lock(state_->mutex);
  return state_->report();
}

} // namespace quadrel
