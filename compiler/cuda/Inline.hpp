#pragma once

#include "compiler/kernel/Kernel.hpp"

#include <map>
#include <set>

namespace quadrel::compiler::gpu {

/// Tensors that are never stored, each with the kernel that defines it. That may read others.
using InlinedTensors = std::map<TensorId, Kernel>;

/// Removes each Elementwise, Assemble or Gather kernel whose one reader can compute its elements as
/// it reads them: a cast before a pad, the two concats of a roll, the taps of a resize. Kernels
/// that write one of `standIns` take no part.
InlinedTensors inlineProducers(KernelProgram &program, const std::set<TensorId> &standIns);

} // namespace quadrel::compiler::gpu
