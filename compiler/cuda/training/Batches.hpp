// Pointwise kernels on many parameters, such as their casts or their updates, share one launch.
#pragma once

#include "compiler/cuda/Context.hpp"

namespace quadrel::compiler::gpu {

/// One step, or several Elementwise kernels with the same body, none of which depends on another.
using Batch = std::vector<const Step *>;

/// The steps in an order in which they can run. Tensors that share memory have one number by now.
std::vector<Batch> batchesOf(const Context &context, const Block &block);

cuda::KernelLaunch batchKernel(Context &context, const Batch &batch);

} // namespace quadrel::compiler::gpu
