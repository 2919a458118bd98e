// The optimisers, as ordinary graph code.
#pragma once

#include "lib/ir/Function.hpp"
#include "quadrel/TrainingOptions.hpp"

namespace quadrel::train {

/// What an optimiser keeps for each weight, by PyTorch's names. Each has the weight's type and
/// starts as zeros.
std::vector<std::string> slotsOf(const Optimizer &optimizer);

/// Updates the weights of one step, and shares the scalars among them.
class Update {
public:
  /// `rate` is a float scalar, and `earlier` the number of updates before this one.
  Update(const Optimizer &optimizer, ir::Value rate, ir::Value earlier);

  /// `state` is a weight and then its slots. Gives their next values.
  std::vector<ir::Value> apply(const std::string &name, const std::vector<ir::Value> &state,
                               ir::Value gradient) const;

private:
  /// Each gives the step before the learning rate, and changes the slots in `state`.
  ir::Value withMomentum(ir::Value direction, std::vector<ir::Value> &state) const;
  ir::Value withMoments(ir::Value gradient, std::vector<ir::Value> &state) const;

  const Optimizer &optimizer_;
  ir::Value rate_;
  ir::Value isFirst_;
  /// The inverses of Adam's bias corrections. The second is of the root.
  ir::Value first_;
  ir::Value second_;
};

} // namespace quadrel::train
