#pragma once

#include "compiler/Options.hpp"
#include "compiler/kernel/Kernel.hpp"
#include "lib/cuda/Program.hpp"

namespace quadrel::compiler::gpu {

/// Turns each kernel into a task or a transfer, and plans the arena and the order.
cuda::Program generate(KernelProgram kernels, const cuda::Gpu &gpu, const Options &options,
                       int64_t breadth, bool isTraining);

} // namespace quadrel::compiler::gpu
