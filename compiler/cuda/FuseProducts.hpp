// On Hopper, one kernel runs two products of halves, if the second one's body is the only reader of
// the first one's result. That result is then never stored.
//
//   An addend is added to the sums, as the projection on a residual block's shortcut is. Its steps
//   along k follow the kernel's own, into the same sums.
//
//   A gate multiplies the same left operand by other weights, as in SwiGLU. Each tile has its
//   columns beside the kernel's own, and the body gets its sums as the last value of the anchor.
//
// The first product goes to `context.inlined` with no body, and its result becomes the kernel's
// third input. Both keep their weights as they are, which other variants can then share.
#pragma once

#include "compiler/cuda/Context.hpp"

namespace quadrel::compiler::gpu {

/// It follows foldNorms().
void fuseProducts(KernelProgram &program, Context &context);

} // namespace quadrel::compiler::gpu
