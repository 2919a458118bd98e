// Estimates of what each stage of a step of training holds, and of how long it works.
#pragma once

#include "compiler/training/Stages.hpp"
#include "lib/tile/System.hpp"

namespace quadrel::compiler {

struct StageLoad {
  /// In each trip of the loop over the micro-batches, and outside that loop.
  double tripCycles = 0;
  double onceCycles = 0;
  tile::Training::Memory memory;
  /// Of the parameters and the weights that only the steps outside the loop read, and of the large
  /// tables of which it reads a few rows.
  int64_t idleBytes = 0;
  /// Of what lasts through the loop and is read in it.
  int64_t loopBytes = 0;
  /// The most that the temporaries of the forward and the backward pass take at once.
  int64_t workingBytes = 0;
};

/// A step with no entry in `stages` is in the first. `sums` is how many the loop had before it
/// became a pipeline.
std::vector<StageLoad> loadsOf(KernelProgram &program, const ir::TrainingStep &training,
                               const TensorStages &stages, int64_t count, size_t sums,
                               const TrainingCosts &costs);

} // namespace quadrel::compiler
