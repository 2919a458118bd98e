// A stem is a convolution of an image with few channels, followed by a maximum pool. On Hopper it
// is one kernel, kernels/stem.cuh, which reads the image as it lies and stores only what is pooled.
#pragma once

#include "compiler/cuda/Context.hpp"

namespace quadrel::compiler::gpu {

/// Removes the convolution of each stem from the main block, before operands are arranged. The
/// result must go to `context.inlined`.
InlinedTensors extractStems(KernelProgram &program, const cuda::Gpu &gpu);

/// Whether the kernel is a pool whose convolution has been extracted. Its second input is the
/// image.
bool isStem(const Kernel &kernel);
Candidates stemCandidates(Context &context, const Kernel &pool);

} // namespace quadrel::compiler::gpu
