#pragma once

#include "lib/cuda/Program.hpp"

namespace quadrel::compiler::gpu {

/// A short kernel starts too late to read its weights from the GPU's memory in the shadow of the
/// one before it. So each kernel that takes a prefetch is given the weights of the next product.
/// No weight of the program may be streamed.
void planPrefetches(cuda::Program &program);

} // namespace quadrel::compiler::gpu
