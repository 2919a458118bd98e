// What the quantised operators share.
#pragma once

#include "lib/ir/Math.hpp"
#include "onnx-import/Builder.hpp"

namespace quadrel::importer {

/// The exact i32 matrix product of `a` and `b`, each less its zero point. A vector of zero points
/// has one for each row of `a`, or for each column of `b`.
Value integerProduct(Value a, const std::optional<Value> &zeroOfA, Value b,
                     const std::optional<Value> &zeroOfB);

/// `a`, quantised to fit its own range, times the integers `b`, as f32.
Value dynamicProduct(Value a, Value b, Value scaleOfB, const std::optional<Value> &zeroOfB);

/// A value for each block of `size` along `axis`, as a value for each of `length` elements.
Value spreadOverBlocks(Value parameter, int64_t axis, int64_t size, int64_t length);

/// packedMatmul() for an `x` whose rows may end within the last block.
Value matmulInBlocks(Value x, const ir::PackedMatrix &matrix);
/// A matmul. If `b` was dequantised in blocks along the sum, it reads the codes instead.
Value matmulKeepingPacked(Builder &builder, Value a, Value b, bool transposesB = false);

} // namespace quadrel::importer
