#pragma once

#include "quadrel/Export.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace quadrel {

/// How gradients become updates. SGD, Adam and AdamW follow PyTorch's formulas.
struct QUADREL_API Optimizer {
  enum class Kind : std::uint8_t { SGD, Adam, AdamW, Lamb, Lars };

  /// With the defaults of its kind.
  explicit Optimizer(Kind kind = Kind::AdamW);

  Kind kind;
  double learningRate = 1e-3;
  double weightDecay = 0;
  /// Weights whose names match or contain one of these patterns do not decay.
  std::vector<std::string> noDecay;
  /// Whether it climbs the loss.
  bool maximize = false;
  /// For all but SGD.
  double epsilon = 1e-8;
  // For SGD and Lars.
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  // For Adam, AdamW and Lamb.
  double beta1 = 0.9;
  double beta2 = 0.999;
  bool amsgrad = false;
  /// For Lars.
  double trustCoefficient = 1e-3;
};

/// Whether the backward pass works out activations again, rather than keeping them.
enum class Recompute : std::uint8_t { Auto, Off, All };

struct QUADREL_API TrainingOptions {
  Optimizer optimizer;
  /// Patterns, as in `noDecay`, of the weights to train. With none, all are.
  std::vector<std::string> trainable;
  /// The model is applied to this many samples at a time, and the losses are averaged. With 0, a
  /// step equals the one on the whole batch, however it is sharded.
  std::int64_t microBatch = 0;
  /// Data-parallel copies, and pipeline stages in each. With 0, the compiler chooses.
  std::int64_t replicas = 0;
  std::int64_t stages = 0;
  Recompute recompute = Recompute::Auto;
  /// Gradients are scaled down so that the norm of them all is at most this.
  std::optional<double> maxGradNorm;

  /// Sets an option or an optimiser's keyword by its Python name, from text. "optimizer" starts
  /// from the defaults of that kind, and "trainable" and "no_decay" append. Throws an InputError
  /// for a wrong name or value.
  void set(const std::string &name, const std::string &value);
};

} // namespace quadrel
