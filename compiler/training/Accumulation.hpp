// The loop over a step's micro-batches, which ir::TrainingStep describes.
#pragma once

#include "compiler/kernel/Kernel.hpp"

namespace quadrel::compiler {

/// Places among what the loop carries. The condition is first.
constexpr size_t tripIndex = 1;
constexpr size_t firstSum = 2;

bool isAccumulation(const Step &step, const ir::TrainingStep &training);
/// Null if the step has no micro-batches. If there are two such loops, the last has the backward
/// pass.
const Loop *accumulationOf(const KernelProgram &program, const ir::TrainingStep &training);
Loop *accumulationOf(KernelProgram &program, const ir::TrainingStep &training);

/// Keeps in f16 each sum whose terms are products of f16, as a tile's partial sums then are.
void narrowSums(KernelProgram &program, Loop &loop);

/// Makes the loop take so many trips, by a kernel at the end of its body. The old one is left dead.
void setTrips(KernelProgram &program, Loop &loop, int64_t trips);

} // namespace quadrel::compiler
