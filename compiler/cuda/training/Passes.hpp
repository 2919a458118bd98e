// What a step of training needs beyond the usual fusion. Its backward pass reads forward values
// long after they were made, sums several terms over the same tensors, and ends in hundreds of
// updates.
#pragma once

#include "compiler/cuda/Inline.hpp"

namespace quadrel::compiler::gpu {

/// Runs the four passes below on every block, and decides again what is updated in place.
void arrangeTrainingStep(KernelProgram &program);

/// Runs a kernel as soon as its operands exist if it makes much less than it reads, as a weight's
/// gradient does. Its operands then die early, and are still in the cache. The casts of weights
/// come first, and small updates stay last, so that each kind can share a launch.
void hoistSteps(const KernelProgram &program, Block &block);

/// Has a maximum pool store which tap won each window. Its gradient then has that as its first
/// input, in place of the pool's own operand.
void keepWinners(KernelProgram &program, Block &block);
/// Gives a maximum pool those taps as one more result, from the second value of its anchor.
Operand addWinners(Kernel &pool, const std::function<TensorId(const TensorType &)> &addTensor);

/// Drops a stored tensor whose readers can work it out from others with no more traffic and no more
/// memory: the mask of a ReLU, the terms of a GELU, a batch norm's centred input.
void rematerialise(KernelProgram &program, Block &block);

/// Makes one kernel of sums along the same axis that read the same tensor, so that it is read once.
/// Such a Reduce has an input for each sum. A Variance may take in the sum of its input, as the
/// anchor's second value.
void mergeSums(const KernelProgram &program, Block &block);

/// Starts each gradient and its all-reduce as soon as the backward pass has their operands. That
/// reorders the calls, so every rank must have the same program. updateInPlace() must follow.
void hoistAllReduces(Block &block);

} // namespace quadrel::compiler::gpu
