// Matrices whose weights are integer codes of a few bits, with a scale and a zero point for each
// block of a row. PackedContract, in Primitives.hpp, gives the layout.
#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

/// [N, K], in G blocks to a row.
struct PackedMatrix {
  int64_t bits = 4;
  /// u8 [N, G, K / G * bits / 8].
  Value codes;
  /// These two broadcast to [N, G]. The zeros are u8.
  Value scales;
  Value zeros;
};

/// x [M..., K] by the matrix's transpose, as one node that reads the codes where they lie.
Value packedMatmul(Value x, const PackedMatrix &matrix);

/// The weights, in the type of the scales.
Value expand(const PackedMatrix &matrix);

/// Rounds each block of a float matrix [N, K] to evenly spaced values that span it, of which one is
/// 0. `block` is a power of two that divides K, and fills whole bytes.
PackedMatrix quantise(Value matrix, int64_t bits, int64_t block);

/// The `bits`-wide fields of bytes along the last axis, as u8. Each run of `run` bytes gives all
/// its lowest fields, then all the next, and so on.
Value fieldsOf(Value bytes, int64_t bits, int64_t run = 1);
/// The inverse, for runs of one byte.
Value packFields(Value fields, int64_t bits);

} // namespace quadrel::ir
