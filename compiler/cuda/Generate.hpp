#pragma once

#include "compiler/Options.hpp"
#include "compiler/kernel/Kernel.hpp"
#include "lib/cuda/Program.hpp"

namespace quadrel::compiler::gpu {

/// Turns each kernel into a task, and plans the arena and the order. One that writes a tensor of
/// `standIns` keeps a task of its own, and its operands are stored.
cuda::Program generate(KernelProgram kernels, const cuda::Gpu &gpu, const Options &options,
                       int64_t breadth, const std::set<TensorId> &standIns);

} // namespace quadrel::compiler::gpu
