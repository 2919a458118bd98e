#include "session/training/StepModel.hpp"

#include "lib/frontend/ModelState.hpp"
#include "lib/frontend/ModuleModel.hpp"
#include "lib/support/Fail.hpp"
#include "lib/train/Step.hpp"
#include "session/Bind.hpp"
#include "session/Dimensions.hpp"
#include "session/Options.hpp"
#include "session/training/Options.hpp"

namespace quadrel::session {
namespace {

using frontend::placeholder;

/// The commonest size of the inputs' first axes. In a tie, it is that of the most elements.
int64_t samplesIn(const Inputs &inputs) {
  std::map<int64_t, std::pair<int64_t, int64_t>> votes;
  for (const auto &[name, data] : inputs) {
    if (!data.isTensor())
      fail<Unsupported>("input '{}': a training step takes tensors alone", name);
    if (const Shape &shape = data.tensor().shape(); !shape.empty()) {
      // An axis of size 1 is likelier to be broadcast than to be the batch.
      votes[shape[0]].first += shape[0] > 1 ? 1 : 0;
      votes[shape[0]].second += data.tensor().size();
    }
  }
  const auto most = std::ranges::max_element(votes, {}, [](const auto &one) { return one.second; });
  return most != votes.end() ? most->first : 1;
}

int64_t microBatchesIn(int64_t samples, int64_t size) {
  if (size == 0 || samples <= size)
    return 1;
  if (samples % size != 0)
    fail("the batch of {} samples does not divide into micro-batches of {}", samples, size);
  return samples / size;
}

/// Placeholders for one of `count` micro-batches.
Inputs microBatchOf(Inputs inputs, int64_t samples, int64_t count) {
  for (auto &[name, data] : inputs) {
    Shape shape = data.tensor().shape();
    if (!shape.empty() && shape[0] == samples)
      shape[0] /= count;
    data = placeholder(data.tensor().type(), shape);
  }
  return inputs;
}

frontend::Segment importForTraining(const Model &model, Inputs inputs) {
  for (const frontend::Port &port : frontEndOf(model).inputs()) {
    if (port.isResident)
      fail("'{}' is resident, and has no first value to train from; declare it as a weight",
           port.name);
    if (port.name == train::randomKeyName || port.name == train::lossScaleName)
      inputs[port.name] =
          placeholder(port.name == train::randomKeyName ? DType::I64 : DType::F32, {});
  }
  frontend::Bindings bindings = session::bind(model, inputs);
  bindings.isTraining = true;
  // The step then checks their indices itself, and so can leave the weights alone.
  for (size_t i = 0; i < bindings.inputs.size(); ++i)
    if (!bindings.inputs[i].isNone())
      bindings.buffered.insert(i);
  return frontEndOf(model).import(bindings);
}

} // namespace

StepModel StepModel::of(const Trainable &source, const train::WeightTable &weights,
                        const TrainingOptions &training, const SessionOptions &options,
                        const Inputs &inputs) {
  const int64_t samples = samplesIn(inputs);
  const int64_t count = microBatchesIn(samples, training.microBatch);
  const Inputs part = microBatchOf(inputs, samples, count);
  const Model traced = source.trace(part);
  const train::Forward forward =
      train::forwardOf(importForTraining(traced, part), weights, training.trainable);
  std::vector<TensorType> types;
  for (size_t i = 0; i < forward.inputs; ++i) {
    const ir::Node &parameter = forward.function->node(forward.function->parameters()[i]);
    types.push_back({parameter.results[0].dtype, inputs.at(parameter.source).tensor().shape()});
  }
  const bool scalesLoss = options.precision == Precision::F16 || forward.hasF16;

  StepModel step{detail::ModelState::wrap(
                     frontend::modelOf(train::stepOf(forward, types, count, training, scalesLoss)),
                     detail::ModelState::of(traced).name),
                 options, samples, withShapesOf(inputs, options.sizes),
                 session::describe(resolve(options))};
  step.options.sizes = {};
  step.options.keepF32.push_back(fmt::format("{}*", train::updatePrefix));
  if (const auto *model = std::get_if<Model>(&source.weights))
    step.sizes.dims = Dimensions(*model, step.sizes).named();
  step.settings.merge(session::describe(training));
  return step;
}

Report StepModel::describe(Report report) const {
  report.samples = samples;
  report.options = settings;
  report.dims = sizes.dims;
  report.shapes = sizes.shapes;
  return report;
}

train::WeightTable weightsOf(const Trainable &source) {
  train::WeightTable table;
  if (const auto *arrays = std::get_if<NamedArrays>(&source.weights)) {
    for (const auto &[name, array] : *arrays)
      table[name] = frontend::isPlaceholder(array)
                        ? std::make_shared<ir::Weight>(
                              TensorType{array.type(), array.shape()}, name,
                              [name]() -> Array { fail("the weight '{}' has no values", name); })
                        : std::make_shared<ir::Weight>(array, name);
    return table;
  }
  const frontend::FrontEnd &frontEnd = frontEndOf(std::get<Model>(source.weights));
  frontEnd.requireSupported();
  for (const auto &weight : frontEnd.weights())
    if (!table.emplace(weight->name(), weight).second)
      fail("two weights are named '{}'", weight->name());
  return table;
}

} // namespace quadrel::session
