// Device functions for one wgmma on 64 rows and 32 bytes of k. PTX wants each register spelled out.
#pragma once

#include "lib/support/Types.hpp"

namespace quadrel::compiler::gpu {

/// Defines `multiply(sums, left, right, adds)`, with both operands in shared memory. They lie along
/// k, but for those that are turned, which have 16 bits.
std::string multiplyFunction(DType type, int64_t columns, bool leftIsTurned = false,
                             bool rightIsTurned = false);
/// The same for codes of 8 bits in these encodings, whose sums are a `Value`.
std::string multiplyCodesFunction(DType left, DType right, int64_t columns);
/// The types of a product's sums and operands as PTX spells them, such as "s32.u8.s8".
std::string productTypes(DType left, DType right);
/// Defines `multiplyHeld(sums, left, right, adds = 1)`, with the left operand in four registers.
/// The type has 16 bits.
std::string multiplyHeldFunction(DType type, int64_t columns, bool rightIsTurned = true);

} // namespace quadrel::compiler::gpu
