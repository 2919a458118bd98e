// What can be said of a training step with no device and no data.

#include "lib/train/Step.hpp"
#include "quadrel/Session.hpp"
#include "session/Bind.hpp"
#include "session/training/Options.hpp"
#include "session/training/StepModel.hpp"

namespace quadrel {
namespace {

using namespace session;

StepModel assumeStep(const Trainable &source, const TrainingOptions &training,
                     const SessionOptions &options, Inputs inputs) {
  if (const auto *model = std::get_if<Model>(&source.weights)) {
    inputs = withPlaceholders(*model, options.sizes, inputs);
    inputs.erase(train::randomKeyName);
    inputs.erase(train::lossScaleName);
  }
  return StepModel::of(source, weightsOf(source), validated(training), options, inputs);
}

} // namespace

Report check(const Trainable &model, const TrainingOptions &training, const SessionOptions &options,
             const Inputs &inputs) {
  const StepModel step = assumeStep(model, training, options, inputs);
  return step.describe(check(step.model, step.options));
}

std::string emit(const Trainable &model, const TrainingOptions &training, const std::string &phase,
                 const SessionOptions &options, const Inputs &inputs, const std::string &arch) {
  const StepModel step = assumeStep(model, training, options, inputs);
  return emit(step.model, phase, step.options, {}, arch);
}

} // namespace quadrel
