#pragma once

#include "compiler/cuda/Context.hpp"

namespace quadrel::compiler::gpu {

/// With a few rows, a kernel takes less time than the gap after it. So these are moved into the
/// kernel that reads them, after tensors that share memory have been merged:
///
/// - a product, into a like one of the same rows that takes it as an extra, as in a gated layer;
/// - a norm, into each of the products that are all its readers;
/// - the scatters that add a key and a value to a cache, into the attention over that cache.
///
/// The first two go to `context.inlined`, and the last to `context.appends`.
void fuseDecoding(KernelProgram &program, Context &context);

} // namespace quadrel::compiler::gpu
