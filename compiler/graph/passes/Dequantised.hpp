#pragma once

#include "compiler/graph/support/Builder.hpp"
#include "compiler/graph/support/Constants.hpp"

namespace quadrel::compiler::graph {

/// An operand of a product, as (codes - zero) * scales. The zero and the scales have the operand's
/// rank, and an extent of 1 on each axis along which they do not vary.
struct Dequantised {
  /// In the operand's shape. A float's codes are u8.
  Value codes;
  DType encoding = DType::I8;
  /// In the type of the codes. Null for 0, as it always is for floats.
  Value zero;
  SmallVector<Value> scales;
};

/// None unless `operand` is made from codes of 8 bits, with a zero and scales that do not vary
/// along the `summed` axes. It may leave dead ops behind.
std::optional<Dequantised> dequantisedOf(Builder &builder, Constants &constants, Value operand,
                                         Dims summed);

} // namespace quadrel::compiler::graph
