// Group and instance norms of an image whose channels are last. As rows, their elements would have
// to be transposed before the norm, and again after it.
#pragma once

#include "compiler/kernel/Kernel.hpp"

namespace quadrel::compiler::gpu {

/// Restates each large such Norm as one from [images, pixels, groups, channels in a group] to
/// [images, pixels, channels], over axes 1 and 3, if its readers then need no more transposes than
/// before.
void keepNormsChannelsLast(KernelProgram &program);

} // namespace quadrel::compiler::gpu
