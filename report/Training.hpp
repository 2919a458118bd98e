// Where the time and the memory of a step of training go, on tiles.
#pragma once

#include "quadrel/Report.hpp"

namespace quadrel::report {

struct TrainingProfile {
  /// The mean chip's cycles in "forward", "recompute", "backward", "replicas", "update" and
  /// "bubbles". They add up to the report's.
  std::vector<std::pair<std::string, int64_t>> cycles;
  /// What one replica holds, on its chips and in Streaming Memory: "weights", "gradients",
  /// "optimizer_state" and "activations".
  std::vector<NamedBytes> memory;
  bool recomputes = false;
};

/// None unless the report is of such a step.
std::optional<TrainingProfile> trainingOf(const Report &report);

} // namespace quadrel::report
