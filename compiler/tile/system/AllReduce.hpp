// An all-reduce round a ring of links: a reduce-scatter, then an all-gather. A vector is in two
// chunks for each chip, half of which go each way round. In each step a chip passes on the chunk
// that it has just received.
#pragma once

#include "compiler/tile/plan/LowerProgram.hpp"

namespace quadrel::compiler {

/// The type of each chip's vector of `size` elements, which has a row for each chunk. The elements
/// past `size` mean nothing.
TensorType allReduceVectorType(int64_t size, int64_t chips, DType type);
/// Every tile has a part of every chunk, so all of them add.
tile::Layout allReduceLayout(int64_t size, int64_t chips, int64_t tiles);

/// Gives the builder one chip's program. Its vector is the parameter with its number.
Lowered lowerAllReduce(int64_t size, DType type, ir::Combine combine, int64_t chip,
                       const Target &target, Builder &builder);

} // namespace quadrel::compiler
