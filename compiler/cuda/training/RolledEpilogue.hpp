// Plans kernels/wgmmarolled.cuh, which explains the words.
#pragma once

#include "compiler/cuda/HopperPlan.hpp"

namespace quadrel::compiler::gpu {

/// Whether the plan's epilogue can be a loop, and can add up the product's summed results.
bool canRoll(const Context &context, const Product &product, const HopperPlan &plan);
/// Whether it must be one, or is better so.
bool isRolled(const Context &context, const Product &product, const HopperPlan &plan);
/// The least time between two of a multiprocessor's tiles, given that each piece waits for memory.
double streamingCycles(const Context &context, const Product &product, const HopperPlan &plan);
/// Follows kernels/wgmma.cuh.
void writeRolledEpilogue(Writer &writer, const Context &context, const Product &product,
                         const HopperPlan &plan);

} // namespace quadrel::compiler::gpu
