#pragma once

#include "lib/cuda/Program.hpp"

namespace quadrel::compiler::gpu {

/// Fills in a program's `preparations` and `preparer`. Views, pointwise ops, pads, concats and
/// gathers become jobs. The reference evaluator is left any other op on constants, and the values
/// of up to `largestOnHost` elements, which it computes in less time than a launch takes.
void planPreparation(cuda::Program &program, int64_t largestOnHost = ir::Weight::smallSize);

} // namespace quadrel::compiler::gpu
