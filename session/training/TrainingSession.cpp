#include "quadrel/TrainingSession.hpp"

#include "lib/frontend/ModelState.hpp"
#include "lib/support/Elements.hpp"
#include "lib/support/Fail.hpp"
#include "lib/train/Step.hpp"
#include "runtime/Transport.hpp"
#include "runtime/cuda/Resources.hpp"
#include "session/Options.hpp"
#include "session/RandomSeed.hpp"
#include "session/SessionState.hpp"
#include "session/training/Checkpoint.hpp"
#include "session/training/Options.hpp"
#include "session/training/StepModel.hpp"
#include "session/training/Variables.hpp"

#include <list>

namespace quadrel {

using namespace session;

namespace detail {

class TrainingState {
public:
  using Signature = std::map<std::string, TensorType>;

  /// The step for one set of input shapes.
  struct Step {
    Step(Signature signature, StepModel model, std::shared_ptr<Device> device)
        : signature(std::move(signature)), model(std::move(model)),
          session(this->model.model, this->model.options, std::move(device)) {
      for (const frontend::Port &port : frontEndOf(session.model()).inputs())
        if (port.isResident)
          variables.insert(port.name);
    }

    Signature signature;
    StepModel model;
    SessionState session;
    std::set<std::string> variables;
    GivenBuffers buffers;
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

  /// The step for these inputs, with its variables on the device.
  Step &stepFor(const Inputs &inputs) {
    Signature signature;
    for (const auto &[name, data] : inputs)
      signature[name] = {data.tensor().type(), data.tensor().shape()};
    const auto kept = std::ranges::find(steps_, signature, &Step::signature);
    if (kept != steps_.end())
      steps_.splice(steps_.begin(), steps_, kept);
    else
      addStep(std::move(signature), inputs);
    Step &step = steps_.front();
    const std::vector<frontend::Port> &ports = frontEndOf(step.session.model()).inputs();
    for (size_t i = 0; step.buffers.size() < step.variables.size(); ++i)
      if (ports[i].isResident)
        step.buffers[i] = variables.buffer(ports[i].name, typeOf(ports[i]), *device_);
    return step;
  }

  /// `inputs`, with the learning rate.
  Inputs withRate(Inputs inputs, const Step &step, std::optional<double> rate) const {
    validateLearningRate(rate.value_or(0));
    const Model &model = step.session.model();
    inputs[train::rateName] =
        arrayOf({*model.inputs()[model.inputIndex(train::rateName)].dtype, {}},
                std::vector{rate.value_or(training.optimizer.learningRate)});
    return inputs;
  }

  /// If the GPU has no room for the step, the others make way.
  std::vector<Data> run(Step &step, Call &call, const Inputs &inputs) {
    try {
      return step.session.run(call, inputs, step.buffers);
    } catch (const runtime::OutOfGpuMemory &) {
      if (steps_.size() == 1)
        throw;
    }
    keepSteps(1);
    return step.session.run(call, inputs, step.buffers);
  }

  void restore(const NamedArrays &values) {
    // A compiled step has its frozen weights in it.
    const auto changesFrozenWeight = [&](const auto &value) {
      return variables.isWeight(value.first) && !steps_.front().variables.contains(value.first) &&
             !variables.holds(value.first, value.second);
    };
    if (!steps_.empty() && std::ranges::any_of(values, changesFrozenWeight))
      keepSteps(0);
    variables.writeAll(values);
  }

  int64_t compileCount() const {
    int64_t count = droppedCompiles_;
    for (const Step &step : steps_)
      count += step.session.compileCount();
    return count;
  }

  Report report() const {
    if (steps_.empty())
      fail<Error>("the session has taken no step yet, so it has no report; use check for one");
    return steps_.front().model.describe(steps_.front().session.lastReport());
  }

  std::mutex mutex;
  const TrainingOptions training;
  const SessionOptions options;
  Variables variables;

private:
  static TensorType typeOf(const Port &port) {
    TensorType type{*port.dtype};
    for (const Dimension &dimension : *port.shape)
      type.shape.push_back(*dimension.size);
    return type;
  }

  void addStep(Signature signature, const Inputs &inputs) {
    Step &step = steps_.emplace_front(
        std::move(signature),
        StepModel::of(source_, variables.weights(), training, options, inputs), device_);
    if (steps_.size() > 1)
      step.session.skipTuning();
    // What one step trains must not be a constant in another.
    keepSteps(step.variables == steps_.back().variables ? options.maxVariants : 1);
  }

  void keepSteps(size_t count) {
    for (; steps_.size() > count; steps_.pop_back())
      droppedCompiles_ += steps_.back().session.compileCount();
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
  const std::lock_guard lock(state_->mutex);
  auto &step = state_->stepFor(inputs);
  HostCall call;
  return Loss(state_->run(step, call, state_->withRate(inputs, step, learningRate))[0].tensor());
}

Loss TrainingSession::enqueue(const GpuArrays &inputs, GpuStream stream, const Inputs &hostInputs,
                              std::optional<double> learningRate) const {
  Inputs all = hostInputs;
  for (const auto &[name, array] : inputs)
    all[name] = frontend::placeholder(array.type(), array.shape());
  const std::lock_guard lock(state_->mutex);
  auto &step = state_->stepFor(all);
  const GpuArrays outputs;
  StreamCall call(step.session.model(), step.session.options(), step.session.streams(), inputs,
                  outputs, stream);
  state_->run(step, call, state_->withRate(all, step, learningRate));
  return Loss(call.takeResults()[0]);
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
