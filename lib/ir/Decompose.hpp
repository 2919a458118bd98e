#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

bool isComposite(const Op &op);

/// Builds a composite from simpler nodes, in its operands' function. Attention and its gradient
/// leave a Softmax; the others leave primitives alone.
Value decompose(const Op &composite, const std::vector<Value> &operands);

/// Attention's result, and what goes into and comes out of its softmax.
struct AttentionSteps {
  Value scores;
  Value weights;
  Value result;
};
AttentionSteps decomposeAttention(const Attention &op, const std::vector<Value> &operands);

/// How many of that many keys each sample has under attention's `lengths`, as [B, 1, 1, 1].
Value keyCounts(Value lengths, int64_t keys);

} // namespace quadrel::ir
