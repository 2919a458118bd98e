// Most of a step is one chain of kernels, forward and then back. The rest hangs off that chain: the
// casts of weights before it, and their gradients and updates after it. Those run beside the chain,
// and fill what its kernels leave of the GPU.
#pragma once

#include "lib/cuda/Program.hpp"

namespace quadrel::compiler::gpu {

/// Sets `isBackground` on the tasks of the main block that a much longer chain does not wait for.
void markBackground(cuda::Program &program);

} // namespace quadrel::compiler::gpu
