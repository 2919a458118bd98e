// The forward and the backward pass of a step, as they stand in one block of kernels: the body of
// the loop over the micro-batches, or else the main block.
#pragma once

#include "compiler/kernel/Kernel.hpp"

#include <unordered_map>

namespace quadrel::compiler {

/// Whether the step's first source is a node of a backward pass.
bool isBackward(const Step &step);

/// It describes the block as it was when this was made.
struct Sweeps {
  Sweeps(KernelProgram &program, const ir::TrainingStep &training);

  /// Null if the step has no micro-batches.
  Loop *loop = nullptr;
  Block *block = nullptr;
  /// The steps before this one are the forward pass.
  size_t firstBackward = 0;
  std::unordered_map<TensorId, size_t> makers;

  enum class Origin : std::uint8_t {
    /// It is the same for every sample, as the cast of a weight is.
    Weights,
    /// It is pointwise work on the inputs alone, such as a mask, and is made wherever it is needed.
    Inputs,
    Activations,
  };
  /// By step.
  std::vector<Origin> origins;

  /// The step that makes the tensor, if it is an activation of the forward pass.
  std::optional<size_t> activationAt(TensorId tensor) const;
  /// For each step of the forward pass, the bytes of the activations that are made before it and
  /// that it or a later one of that pass reads.
  Axes crossingBytes(const KernelProgram &program) const;
  /// The activations that the backward pass reads.
  std::set<TensorId> savedActivations() const;
};

/// Fusion leaves a weight's gradient beside its use, after the whole backward pass, and so keeps
/// every activation until then. This moves such kernels up to where their operands are made.
void hoistGradients(KernelProgram &program, const ir::TrainingStep &training);

} // namespace quadrel::compiler
