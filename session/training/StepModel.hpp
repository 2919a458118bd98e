// A training step is one more model, which sessions run and `check` sizes like any other.
#pragma once

#include "lib/train/Forward.hpp"
#include "quadrel/TrainingSession.hpp"

namespace quadrel::session {

struct StepModel {
  /// Its inputs are the batch, the learning rate, and what stays on the device.
  Model model;
  /// For compiling it.
  SessionOptions options;

  /// For the types and shapes of `inputs`.
  static StepModel of(const Trainable &source, const train::WeightTable &weights,
                      const TrainingOptions &training, const SessionOptions &options,
                      const Inputs &inputs);

  /// A report on `model`, in the terms of the model that is trained.
  Report describe(Report report) const;

  int64_t samples = 1;
  Sizes sizes;
  std::map<std::string, std::string> settings;
};

/// Their values before any step.
train::WeightTable weightsOf(const Trainable &source);

} // namespace quadrel::session
