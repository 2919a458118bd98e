// The composites that give gradients, which Primitives.hpp defines.
#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

// Each appends the GradientOf a forward op, whose operands are known to suit it. No operand may be
// empty.

Value gradientOf(const Convolve &forward, const std::vector<Value> &operands);
Value gradientOf(const Pool &forward, const std::vector<Value> &operands);
Value gradientOf(const Norm &forward, const std::vector<Value> &operands);
Value gradientOf(const Attention &forward, const std::vector<Value> &operands);

Value decomposeGradient(const Convolve &forward, const std::vector<Value> &operands);
Value decomposeGradient(const Pool &forward, const std::vector<Value> &operands);
Value decomposeGradient(const Norm &forward, const std::vector<Value> &operands);
Value decomposeGradient(const Attention &forward, const std::vector<Value> &operands);

/// The shape of an AttentionGradient's result, for a q, k and v of these shapes.
Shape attentionGradientShape(const Shape &q, const Shape &k, const Shape &v);

} // namespace quadrel::ir
