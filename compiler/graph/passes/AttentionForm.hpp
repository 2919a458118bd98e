// What the recognisers of attention and of its gradient share.
#pragma once

#include "compiler/graph/support/Builder.hpp"

namespace quadrel::compiler::graph {

/// Whether attention can take in this op, of which operand number `scores` comes from the scores.
bool isScaleOrMask(MapOp op, unsigned scores);
/// Whether it is a cast from f32 to a half.
bool narrows(Value value);
/// If `mix` is the second matmul of an attention whose weights nothing else reads, builds that
/// attention and gives its result as `mix` has it. Otherwise it builds nothing, and gives null.
Value recogniseAttentionAt(Builder &builder, ContractOp mix);

} // namespace quadrel::compiler::graph
