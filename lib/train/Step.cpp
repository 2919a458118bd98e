#include "lib/train/Step.hpp"

#include "lib/ir/Extract.hpp"
#include "lib/ir/Math.hpp"
#include "lib/support/Elements.hpp"
#include "lib/train/MicroBatches.hpp"
#include "lib/train/Optimizers.hpp"

#include <fmt/core.h>

namespace quadrel::train {
namespace {

using namespace ir;

/// The greatest power of two in f16.
constexpr double firstScale = 32768;
constexpr double scaleLimit = 0x1p24;
/// The scale doubles after this many steps with no overflow, as PyTorch's does.
constexpr double growthInterval = 2000;

Value isFinite(Value x) { return less(abs(x), infinity); }

class StepBuilder {
public:
  StepBuilder(const Forward &forward, const TrainingOptions &options, bool scalesLoss)
      : forward_(forward), options_(options), scalesLoss_(scalesLoss) {}

  frontend::NamedModule build(const std::vector<TensorType> &inputs, int64_t microBatches) {
    ir::TrainingStep &step = module_.training.emplace();
    step.recompute = static_cast<ir::TrainingStep::Recompute>(options_.recompute);
    step.replicas = options_.replicas;
    step.stages = options_.stages;
    declare(inputs);
    Forward::Results results = sumOverMicroBatches(forward_, arguments_, microBatches, step);
    enter("loss");
    function_.addOutput(scaled(results.loss, 1.0 / microBatches), "training/loss");
    normalise(results.gradients, microBatches);
    updateWeights(results.gradients);
    enter("statistics");
    Value isSound = equal(results.fault, 0);
    if (scalesLoss_)
      isSound = isSound & isFinite(results.loss);
    for (size_t i = 0; i < forward_.statistics; ++i)
      overwrite(arguments_.statistics[i],
                select(isSound, results.statistics[i], arguments_.statistics[i]));
    updateScalars();
    if (!forward_.faults.empty())
      function_.addOutput(results.fault, "training/fault");
    module_.function = extract(function_, function_.parameters(), function_.outputs());
    return {"training step", module_, forward_.faults};
  }

private:
  void enter(std::string_view part) {
    function_.setSource(fmt::format("{}{}", updatePrefix, part));
  }
  const std::string &nameOf(Value parameter) const { return function_.node(parameter.id).source; }
  int64_t indexOf(Value parameter) const {
    return std::get<Parameter>(function_.node(parameter.id).op).index;
  }

  void overwrite(Value parameter, Value next) {
    module_.updates[std::ssize(function_.outputs())] = indexOf(parameter);
    function_.addOutput(next, nameOf(parameter));
  }

  /// Unless the step is skipped.
  void update(Value parameter, Value next) {
    overwrite(parameter, isFinite_ ? select(*isFinite_, next, parameter) : next);
  }

  void declare(const std::vector<TensorType> &inputs) {
    const Function &model = *forward_.function;
    const auto parameter = [&](size_t i) { return model.node(model.parameters()[i]); };
    const auto scalar = [&](DType type, const char *name) {
      return function_.addParameter({type, {}}, name);
    };
    size_t i = 0;
    for (; i < forward_.inputs; ++i)
      arguments_.inputs.push_back(function_.addParameter(inputs[i], parameter(i).source));
    rate_ = scalar(model.type(model.outputs()[0].value).dtype, rateName);
    for (; i < forward_.inputs + forward_.trained + forward_.statistics; ++i)
      (i < forward_.inputs + forward_.trained ? arguments_.trained : arguments_.statistics)
          .push_back(function_.addParameter(parameter(i).results[0], parameter(i).source));
    steps_ = scalar(DType::I64, stepsName);
    updates_ = scalar(DType::I64, updatesName);
    arguments_.seed = scalar(DType::U64, seedName);
    module_.resident.insert(indexOf(arguments_.seed));
    enter("steps");
    arguments_.counter = convert(steps_, DType::U64);
    arguments_.lossScale =
        scalesLoss_ ? scalar(DType::F32, scaleName) : filled(function_, DType::F32, {}, 1);
  }

  /// Takes the mean over the micro-batches, removes the loss scale, and clips.
  void normalise(std::vector<Value> &gradients, int64_t microBatches) {
    if (microBatches == 1 && !scalesLoss_ && !options_.maxGradNorm)
      return;
    enter("gradient norm");
    const DType type = rate_.dtype();
    const auto times = [](Value x, Value factor) { return x * convert(factor, x.dtype()); };
    Value factor = 1 / (convert(arguments_.lossScale, type) * static_cast<double>(microBatches));
    std::vector<Value> squares;
    for (size_t i = 0; i < gradients.size(); ++i) {
      enter(nameOf(arguments_.trained[i]));
      const Value gradient = times(gradients[i], factor);
      squares.push_back(convert(reduce(Combine::Sum, flatten(gradient * gradient), {0}), type));
    }
    enter("gradient norm");
    const Value norm = sqrt(reshape(reduce(Combine::Sum, concat(squares, 0), {0}), {}));
    if (scalesLoss_)
      isFinite_ = isFinite(norm);
    if (options_.maxGradNorm)
      factor = factor * minimum(*options_.maxGradNorm / (norm + 1e-6), 1);
    for (size_t i = 0; i < gradients.size(); ++i) {
      enter(nameOf(arguments_.trained[i]));
      gradients[i] = times(gradients[i], factor);
    }
  }

  void updateWeights(const std::vector<Value> &gradients) {
    enter("steps");
    const Update optimizer(options_.optimizer, rate_, updates_);
    for (size_t i = 0; i < gradients.size(); ++i) {
      const Value weight = arguments_.trained[i];
      const std::string name = nameOf(weight);
      std::vector<Value> state{weight};
      for (const std::string &slot : slotsOf(options_.optimizer))
        state.push_back(function_.addParameter(weight.type(), slotName(slot, name)));
      for (const Value slot : std::span(state).subspan(1))
        module_.training->optimiserState.push_back(indexOf(slot));
      enter(name);
      const std::vector<Value> next = optimizer.apply(name, state, gradients[i]);
      for (size_t j = 0; j < state.size(); ++j)
        update(state[j], next[j]);
    }
  }

  void updateScalars() {
    enter("steps");
    overwrite(steps_, steps_ + 1);
    update(updates_, updates_ + 1);
    if (!scalesLoss_)
      return;
    const Value age = function_.addParameter({DType::I64, {}}, scaleAgeName);
    enter("loss scale");
    const Value scale = arguments_.lossScale;
    const Value isDue = atMost(growthInterval, age + 1);
    const Value next = select(*isFinite_, select(isDue, scale * 2, scale), scale * 0.5);
    overwrite(scale, clamp(next, 1 / scaleLimit, scaleLimit));
    overwrite(age, where(*isFinite_ & ~isDue, age + 1, 0));
  }

  const Forward &forward_;
  const TrainingOptions &options_;
  bool scalesLoss_;
  Function function_;
  Module module_;
  Forward::Arguments arguments_;
  Value rate_;
  Value steps_;
  Value updates_;
  /// Whether the gradients are. Set only if the loss is scaled.
  std::optional<Value> isFinite_;
};

} // namespace

std::map<std::string, Array> firstScalars(uint64_t seed) {
  return {{stepsName, Array(DType::I64, {})},
          {updatesName, Array(DType::I64, {})},
          {seedName, arrayOf({DType::U64, {}}, std::vector{seed})},
          {scaleName, arrayOf({DType::F32, {}}, std::vector{firstScale})},
          {scaleAgeName, Array(DType::I64, {})}};
}

std::string slotName(std::string_view slot, std::string_view weight) {
  return fmt::format("optimizer/{}/{}", slot, weight);
}

frontend::NamedModule stepOf(const Forward &forward, const std::vector<TensorType> &inputs,
                             int64_t microBatches, const TrainingOptions &options,
                             bool scalesLoss) {
  return StepBuilder(forward, options, scalesLoss).build(inputs, microBatches);
}

} // namespace quadrel::train
