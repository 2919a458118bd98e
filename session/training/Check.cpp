// What can be said of a training step with no device and no data.

#include "lib/train/Step.hpp"
#include "quadrel/Session.hpp"
#include "session/Advice.hpp"
#include "session/Bind.hpp"
#include "session/Options.hpp"
#include "session/training/Options.hpp"
#include "session/training/StepModel.hpp"

namespace quadrel {
namespace {

using namespace session;

/// `inputs`, with a placeholder for each that the model declares and the caller must give.
Inputs assumeBatch(const Trainable &source, const SessionOptions &options, Inputs inputs) {
  if (const auto *model = std::get_if<Model>(&source.weights)) {
    inputs = withPlaceholders(*model, options.sizes, inputs);
    inputs.erase(train::randomKeyName);
    inputs.erase(train::lossScaleName);
  }
  return inputs;
}

StepModel stepOf(const Trainable &source, const TrainingOptions &training,
                 const SessionOptions &options, const Inputs &batch) {
  return StepModel::of(source, weightsOf(source), validated(training), options, batch);
}

} // namespace

Report check(const Trainable &model, const TrainingOptions &training, const SessionOptions &options,
             const Inputs &inputs) {
  // The step depends on the options, as f16 scales the loss, so each plan makes its own.
  const auto plan = [&](const SessionOptions &with, const Inputs &batch) {
    StepModel step = stepOf(model, training, with, batch);
    step.options.advice = Advising::Off;
    return step.describe(check(step.model, step.options));
  };
  const auto *declared = std::get_if<Model>(&model.weights);
  return planAndAdvise({resolve(options), assumeBatch(model, options, inputs),
                        declared != nullptr ? declared->inputs() : std::vector<Port>(), plan});
}

std::string emit(const Trainable &model, const TrainingOptions &training, const std::string &phase,
                 const SessionOptions &options, const Inputs &inputs, const std::string &arch) {
  const StepModel step = stepOf(model, training, options, assumeBatch(model, options, inputs));
  return emit(step.model, phase, step.options, {}, arch);
}

} // namespace quadrel
