// The gradient of a convolution's weights, as one product that sums over the batch and the image:
//
//   [G * taps, O, N * pixels] x [G * taps, N * pixels, C] -> [G * taps, O, C]
//
// Each tap reads its own shifted view of the padded image. So the patches are never stored, and the
// planner cuts the batch and the image over tiles as it does the sum of any product.
#pragma once

#include "compiler/kernel/Kernel.hpp"

namespace quadrel::compiler {

/// Replaces every kernel with the anchor WeightGradient.
void lowerWeightGradients(KernelProgram &program);

} // namespace quadrel::compiler
