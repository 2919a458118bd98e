// How attention and its gradient get a score from the product of a query and a key.
#pragma once

#include "compiler/cuda/Writer.hpp"

#include <span>

namespace quadrel::compiler::gpu {

/// Declares the sizes, the flags and the operands that kernels/adjustments.cuh needs, and includes
/// it. `operands` are the attention's own. The kernel must declare `Value` too.
void writeScoring(Writer &writer, const Context &context, const ir::Attention &attention,
                  std::span<const Operand> operands);

} // namespace quadrel::compiler::gpu
