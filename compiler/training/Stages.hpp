// Which stage of a pipeline does each kernel of a step. A stage takes a run of the forward pass,
// and with it the backward pass of that run and the update of its weights.
#pragma once

#include "compiler/training/Recompute.hpp"

#include <functional>

namespace quadrel::compiler {

/// What the passes know of a device. Times are in its cycles.
struct TrainingCosts {
  std::function<double(const KernelProgram &, const Kernel &)> cyclesOf;
  /// For each byte that goes to another device, and to or from the memory that takes an overflow.
  double linkCycles = 0;
  double overflowCycles = 0;
  /// What one device has for weights, gradients and activations.
  int64_t roomBytes = 0;
  /// The type of partial sums of f16 products.
  DType partials = DType::F32;

  /// For estimates of memory alone.
  static TrainingCosts untimed() {
    return {[](const KernelProgram &, const Kernel &) { return 0.0; }};
  }
  /// Whether the step only gathers rows from this large table, which can then lie off the device.
  bool looksUp(const KernelProgram &program, const Step &step, TensorId table) const;
  /// With every trip of a loop.
  double cyclesOfStep(const KernelProgram &program, const Step &step) const;
};

/// Gives stages to the forward and the backward pass, such that the slowest is as quick as it can
/// be. Each begins a new segment, if there are any. The forward pass must have a step for each
/// stage.
TensorStages assignStages(const KernelProgram &program, const Sweeps &sweeps, int64_t stages,
                          const TrainingCosts &costs, std::set<size_t> &segments);

/// Gives a stage to every other step of the main block, and to the parameters that it overwrites:
/// that of its largest operand, or else that of its first reader.
void completeStages(const KernelProgram &program, TensorStages &stages);

} // namespace quadrel::compiler
