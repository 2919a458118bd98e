#pragma once

#include "lib/train/Forward.hpp"

namespace quadrel::train {

struct Lifted {
  std::shared_ptr<const ir::Function> function;
  /// The names of the parameters that follow the old ones.
  std::vector<std::string> weights;
};

/// A copy of `function` in which each constant that `weights` names is one more parameter. Those
/// within a call, a branch or a loop are passed into it.
Lifted liftWeights(const ir::Function &function, const WeightTable &weights);

} // namespace quadrel::train
