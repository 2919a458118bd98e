// Products with a packed matrix, for more rows than the matrix-vector kernel takes. The matrix is
// expanded into the arena, which is a small part of such a product's time.
#pragma once

#include "compiler/cuda/Writer.hpp"

namespace quadrel::compiler::gpu {

/// The weights in a block of a PackedContract.
int64_t blockOf(const Kernel &kernel);

struct ExpandedProduct {
  cuda::Task expansion;
  /// The kernel as a Contract with the result of that task.
  Kernel product;
};

ExpandedProduct expandMatrix(Context &context, const Kernel &kernel);

} // namespace quadrel::compiler::gpu
