// What a step of training needs beyond the usual fusion. Its backward pass reads forward values
// long after they were made, sums several terms over the same tensors, and ends in hundreds of
// updates.
#pragma once

#include "compiler/cuda/Inline.hpp"

namespace quadrel::compiler::gpu {

/// Runs the three passes below on every block, and decides again what is updated in place.
void arrangeTrainingStep(KernelProgram &program);

/// Runs a kernel as soon as its operands exist if it makes much less than it reads, as a weight's
/// gradient does. Its operands then die early, and are still in the cache. The casts of weights
/// come first, and small updates stay last, so that each kind can share a launch.
void hoistSteps(const KernelProgram &program, Block &block);

/// Drops a stored tensor whose readers can work it out from others with no more traffic and no more
/// memory: the mask of a ReLU, the terms of a GELU, a batch norm's centred input.
void rematerialise(KernelProgram &program, Block &block);

/// Makes one kernel of sums along the same axis that read the same tensor, so that it is read once.
/// Such a Reduce has an input for each sum. A Variance may take in the sum of its input, as the
/// anchor's second value.
void mergeSums(const KernelProgram &program, Block &block);

/// Lets a large pointwise result take over the memory of an operand that nothing reads afterwards.
void overwriteTemporaries(KernelProgram &program, const InlinedTensors &inlined);

} // namespace quadrel::compiler::gpu
