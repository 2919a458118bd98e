// Sums down the columns of values that a kernel has at hand, so that no other reads them again: a
// batch norm's statistics, and the gradients of biases and scales. Kernel::summedResults has them.
#pragma once

#include "compiler/cuda/Anchors.hpp"

namespace quadrel::compiler::gpu {

inline std::span<const TensorId> storedResultsOf(const Kernel &kernel) {
  return std::span(kernel.results).first(kernel.results.size() - kernel.summedResults);
}

/// Moves the terms of such sums into products and the gradients of norms. Each Reduce stays, to add
/// up the parts that those leave. It follows arrangeOperands(), and keeps what is updated in place.
void fuseColumnSums(KernelProgram &program, const cuda::Gpu &gpu);

/// NormGradients.cpp. The second value of the anchor is the norm's own result.
cuda::KernelLaunch normGradientKernel(Context &context, const Kernel &kernel);
/// How many parts its summed results have, or 0 if it cannot have so many such results.
int64_t normGradientParts(const Context &context, const Kernel &kernel);

} // namespace quadrel::compiler::gpu
