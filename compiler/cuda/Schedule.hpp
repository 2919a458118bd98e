#pragma once

#include "lib/cuda/Program.hpp"

#include <set>

namespace quadrel::compiler::gpu {

constexpr int64_t arenaAlignment = 256;

/// Gives each buffer other than a weight or a bound parameter its place in the arena. Buffers share
/// memory if they are never live together; inputs are live throughout, and outputs to the end.
void planArena(cuda::Program &program);

/// With any of its candidates, and in any block within it.
std::set<cuda::BufferId> readsOf(const cuda::Step &step);

/// Sets each step's `after`, from the memory that the steps read and write. Uploads keep their
/// order, and so do NCCL's calls, which every rank must make in the same one.
void orderSteps(cuda::Program &program);

} // namespace quadrel::compiler::gpu
