// Divides a program's batch into equal shares, and gives the one program that every share runs.
//
// A tensor is whole, or else its elements fall into runs of some period, and share s has the s-th
// equal part of each run. The inputs start in parts, and each kernel follows the parts that its
// operands have. One that sums across them, as for a weight's gradient, a mean loss or a batch
// norm's statistics, leaves partial sums to a collective. Where a kernel cannot follow, its
// operands are gathered. So the results are those of the whole batch, whatever the program does.
//
// A large sum is left in parts too. The optimiser's kernels follow those, so each share keeps and
// updates only its part of a weight and of that weight's state.
#pragma once

#include "compiler/training/Collectives.hpp"

namespace quadrel::compiler {

struct Partitioned {
  /// Its main block is empty. Its ports have a share's types, and the share's number is one more
  /// input, an i32.
  KernelProgram frame;
  std::vector<ReplicaStep> steps;
  /// By parameter; 0 for one that is whole.
  Axes periods;
};

/// The length of the inputs' first axis.
int64_t samplesOf(const KernelProgram &program);

/// `shares` divides the micro-batches if the step has them, and otherwise the samples.
Partitioned partition(const KernelProgram &program, const ir::TrainingStep &training,
                      int64_t shares);

/// The same, but every parameter and every sum is whole, and a share picks its samples by its
/// number.
Partitioned partitionSamples(const KernelProgram &program, const ir::TrainingStep &training,
                             int64_t shares);

} // namespace quadrel::compiler
