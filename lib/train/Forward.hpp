// A model's forward pass, in the one form that the rest of a training step reads.
#pragma once

#include "lib/frontend/Segment.hpp"

namespace quadrel::train {

/// The present value of each of a model's weights, by its name.
using WeightTable = std::map<std::string, std::shared_ptr<const ir::Weight>>;

// Inputs of a builder's model that the step provides. See Trainable.
inline constexpr const char *randomKeyName = "random key";
inline constexpr const char *lossScaleName = "loss scale";

struct Forward {
  struct Arguments {
    std::vector<ir::Value> inputs;
    /// The master weights, which are f32 where the model's own are halves.
    std::vector<ir::Value> trained;
    /// The weights that the pass itself updates, such as a batch norm's running mean.
    std::vector<ir::Value> statistics;
    /// Two u64 scalars, from which all random numbers follow.
    ir::Value counter;
    ir::Value seed;
    /// An f32 scalar, by which the gradients are multiplied.
    ir::Value lossScale;

    /// In the order of the function's parameters.
    std::vector<ir::Value> all() const;
  };

  struct Results {
    /// A scalar, in f32 or f64.
    ir::Value loss;
    /// As a Segment's: an i32 scalar that is 0, or 1 + the index of a message.
    ir::Value fault;
    std::vector<ir::Value> statistics;
    /// By trained weight, and in its master's type. The function gives none, unless the model has
    /// gradients of its own.
    std::vector<ir::Value> gradients;

    /// In the order of the function's outputs.
    std::vector<ir::Value> all() const;
  };

  /// From Arguments to Results. Frozen weights are constants in it, and its parameters have the
  /// names of the inputs and weights.
  std::shared_ptr<const ir::Function> function;
  size_t inputs = 0;
  size_t trained = 0;
  size_t statistics = 0;
  std::vector<std::string> faults;
  /// Whether the model itself computes in f16.
  bool hasF16 = false;

  /// The inverses of all().
  Arguments argumentsOf(const std::vector<ir::Value> &values) const;
  Results resultsOf(const std::vector<ir::Value> &values) const;
};

/// `segment` is a whole model, imported for training. Throws an InputError if its first output is
/// no float scalar, if a pattern of `trainable` matches no weight, or if there is nothing to train.
Forward forwardOf(const frontend::Segment &segment, const WeightTable &weights,
                  const std::vector<std::string> &trainable);

} // namespace quadrel::train
