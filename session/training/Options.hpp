#pragma once

#include "quadrel/TrainingOptions.hpp"

#include <map>

namespace quadrel::session {

/// "adamw".
std::string nameOf(Optimizer::Kind kind);

/// Throws an InputError for a value that is out of range.
TrainingOptions validated(TrainingOptions options);
void validateLearningRate(double rate);

/// The options as a report gives them.
std::map<std::string, std::string> describe(const TrainingOptions &options);

} // namespace quadrel::session
