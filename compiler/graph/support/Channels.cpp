#include "compiler/graph/support/Channels.hpp"

#include "compiler/graph/support/Match.hpp"

namespace quadrel::compiler::graph {
namespace {

/// The shape with only the last axes kept, if those hold exactly the channels.
std::optional<Shape> oneRowOf(Dims shape, int64_t channels) {
  Shape row(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 0 && productOf(row) < channels;)
    row[axis] = shape[axis];
  return productOf(row) == channels ? std::optional(row) : std::nullopt;
}

bool variesByChannel(Value constant, int64_t channels) {
  if (literalOf(constant))
    return true;
  const std::optional<Shape> row = oneRowOf(shapeOf(constant), channels);
  return row && llvm::equal(shapeOf(skipBroadcast(constant)), *row, std::less_equal());
}

} // namespace

std::optional<Bias> biasAfter(Value value, int64_t channels, Constants &constants) {
  mlir::OpOperand *use = soleUse(value);
  if (!use || !isKind(use->getOwner(), {Kind::Add}))
    return std::nullopt;
  auto sum = cast<MapOp>(use->getOwner());
  const Value constant = sum.getOperand(1 - use->getOperandNumber());
  if (!variesByChannel(constant, channels) || !constants.contains(constant))
    return std::nullopt;
  return Bias{sum, constant};
}

Value channelVector(Builder &builder, Value constant, int64_t channels) {
  if (const std::optional<Scalar> scalar = literalOf(constant))
    return builder.literal(*scalar, channels);
  const Shape row = *oneRowOf(shapeOf(constant), channels);
  return builder.reshape(builder.broadcast(skipBroadcast(constant), row), channels);
}

Value broadcastAlong(Builder &builder, Value vector, int64_t axis, Dims shape) {
  Shape line(shape.size(), 1);
  line[axis] = shape[axis];
  return builder.broadcast(builder.reshape(vector, line), shape);
}

} // namespace quadrel::compiler::graph
