// Constants with one element for each output channel of a matmul or a convolution.
#pragma once

#include "compiler/graph/support/Builder.hpp"
#include "compiler/graph/support/Constants.hpp"

namespace quadrel::compiler::graph {

struct Bias {
  MapOp sum;
  /// Its operand that varies with the channel alone.
  Value constant;
};

/// The op that alone uses `value`, if it adds a bias. In row-major order, the elements of `value`
/// cycle through the channels.
std::optional<Bias> biasAfter(Value value, int64_t channels, Constants &constants);

/// A Bias's constant, as a vector.
Value channelVector(Builder &builder, Value constant, int64_t channels);
/// Stretches a vector that lies along `axis`.
Value broadcastAlong(Builder &builder, Value vector, int64_t axis, Dims shape);

} // namespace quadrel::compiler::graph
