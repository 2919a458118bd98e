#pragma once

#include "compiler/cuda/shard/Sharded.hpp"

namespace quadrel::compiler::gpu {

/// Appends this rank's share of a collective.
void addCollective(KernelProgram &program, const Collective &collective,
                   const Placement &placement);

} // namespace quadrel::compiler::gpu
