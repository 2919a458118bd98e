// Makes the stages of a pipeline work at once, each on other micro-batches. A micro-batch goes
// through phases, one a trip: forward down the stages, and backward up them. With three stages,
// these are the micro-batches in hand:
//
//   trip                 0   1   2   3   4   5
//   stage 0  backward                    0   1     phase 4
//            forward     0   1   2   3   4   5     phase 0
//   stage 1  backward                0   1   2     phase 3
//            forward         0   1   2   3   4     phase 1
//   stage 2  both                0   1   2   3     phase 2
//
// The loop carries whatever passes from one phase to a later one. What waits for several trips, as
// activations do for the backward pass, lies in a ring with a slot for each. The stages trade all
// their tensors at the end of a trip.
//
// Every trip is the same, so the program does not grow with the micro-batches. While the pipeline
// fills and drains, a phase with no micro-batch runs on zeros, and adds nothing to the sums.
#pragma once

#include "compiler/training/Recompute.hpp"

namespace quadrel::compiler {

/// Every step of the loop's body has one of `count` stages. Returns how many trips it added: none,
/// and the stages take turns, if the body has a loop or a branch.
int64_t interleave(KernelProgram &program, const Sweeps &sweeps, int64_t count,
                   TensorStages &stages);

} // namespace quadrel::compiler
