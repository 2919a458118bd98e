#pragma once

#include "quadrel/quadrel.hpp"
#include "tools/Arguments.hpp"

namespace quadrel::cli {

/// What the flags that every model command shares ask for.
struct Job {
  SessionOptions options;
  Model model;
  Inputs inputs;
  /// Set if the job is a training step.
  std::optional<TrainingOptions> training;

  static Job from(const Arguments &arguments);

  Report check(const SessionOptions &with) const {
    return training ? quadrel::check(model, *training, with, inputs)
                    : quadrel::check(model, with, inputs);
  }
};

/// Loads the model, and checks that no result will replace it or its external data.
Model loadModel(const Arguments &arguments);

/// A file's value in the type that the input declares, as converted() allows. Errors name `source`.
Data asDeclared(const Port &port, const Data &data, const std::string &source);

/// The numbers of the inputs that have no default.
std::vector<size_t> requiredInputs(const Model &model);

} // namespace quadrel::cli
