// Dynamic quantisation takes the least and the greatest element of a tensor, and works out a scale
// and a zero point from them. One task does all of that, and reads the tensor once.
#pragma once

#include "compiler/cuda/Context.hpp"

namespace quadrel::compiler::gpu {

/// Joins neighbouring kernels that take the Min and the Max of all of one tensor of floats. In the
/// body of the joined kernel, anchor 0 is the least element and anchor 1 the greatest.
void mergeRanges(KernelProgram &program);

/// Whether mergeRanges() made the kernel.
bool isRange(const Kernel &kernel);
std::vector<cuda::Launch> rangeKernels(Context &context, const Kernel &kernel);

} // namespace quadrel::compiler::gpu
