#pragma once

#include "compiler/cuda/Inline.hpp"

namespace quadrel::compiler::gpu {

/// Replaces each tensor that reuses memory with the tensor that owns that memory, everywhere. A
/// tensor may then be written many times, and a kernel that works in place names one tensor as both
/// an operand and a result.
void mergeSharedTensors(KernelProgram &program, InlinedTensors &inlined);

} // namespace quadrel::compiler::gpu
