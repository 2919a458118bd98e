// After a matmul or a convolution with constant weights, any chain of arithmetic with per-channel
// constants is y * scale + shift. The scale moves into the weights. Batch norm is such a chain.

#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Channels.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"

namespace quadrel::compiler::graph {
namespace {

bool scales(ChannelOp step) {
  return step.op.getKind() == Kind::Mul || step.op.getKind() == Kind::Div;
}

/// An extreme factor could take weights out of the range of f16. An extreme term is there for the
/// rounding that it causes.
bool isModerate(ChannelOp step) {
  const double size = std::abs(realOf(step.constant).value_or(1));
  return scales(step) ? size >= 1.0 / 64 && size <= 64 : size < 1024;
}

/// Scaling a shared weight would store it twice.
bool isShared(Value weights) {
  while (weights.hasOneUse() && isView(weights.getDefiningOp()))
    weights = weights.getDefiningOp()->getOperand(0);
  return !weights.hasOneUse();
}

struct Chain {
  SmallVector<ChannelOp> steps;
  /// The value that it ends in.
  Value result;
};

/// A batch norm of halves is computed in f32, so the chain may pass through that cast and back.
Chain chainAfter(Value product, Constants &constants) {
  const int64_t channels = shapeOf(product).back();
  Chain chain;
  SmallVector<ChannelOp> pending;
  const DType type = dtypeOf(product);
  for (Value value = product;;) {
    mlir::OpOperand *use = soleUse(value);
    MapOp next = use ? dyn_cast<MapOp>(use->getOwner()) : MapOp();
    if (!next)
      return chain;
    const DType nextType = dtypeOf(next.getResult());
    if (const auto step = nextChannelOp(value, channels, constants); step && isModerate(*step))
      pending.push_back(*step);
    else if (next.getKind() != Kind::Convert ||
             (nextType != type && nextType != accumulatorOf(type)))
      return chain;
    value = next;
    if (nextType == type) {
      chain.steps.append(std::exchange(pending, {}));
      chain.result = value;
    }
  }
}

void fold(Operation *op, const Chain &chain) {
  const Value product = op->getResult(0);
  const int64_t channels = shapeOf(product).back();
  const DType type = dtypeOf(product);
  mlir::OpBuilder at(chain.result.getDefiningOp());
  Builder builder(at, op->getLoc());
  builder.absorb(chain.result, product);

  Value scale;
  Value shift;
  for (ChannelOp step : chain.steps) {
    const Kind kind = step.op.getKind();
    const Value vector =
        builder.convert(channelVector(builder, step.constant, channels), accumulatorOf(type));
    if (scales(step))
      scale = builder.map(kind, {scale ? scale : builder.literalLike(vector, 1), vector});
    if (shift || !scales(step))
      shift = builder.map(kind, {shift ? shift : builder.literalLike(vector, -0.0), vector});
  }

  Value weights = op->getOperand(1);
  if (scale) {
    const int64_t axis = isa<ConvolveOp>(op) ? 0 : rankOf(weights) - 1;
    const Value factors = broadcastAlong(builder, scale, axis, shapeOf(weights));
    weights = builder.convert(
        builder.map(Kind::Mul, {builder.convert(weights, accumulatorOf(type)), factors}), type);
  }
  Value result = builder.recreate(op, {op->getOperand(0), weights}, type);
  if (shift)
    result = builder.map(Kind::Add, {result, broadcastAlong(builder, builder.convert(shift, type),
                                                            rankOf(result) - 1, shapeOf(result))});
  Value(chain.result).replaceAllUsesWith(builder.reshape(result, shapeOf(chain.result)));
}

} // namespace

void foldScales(FuncOp function) {
  Constants constants;
  for (Operation *op : valueOpsOf(function)) {
    if (!isa<ContractOp, ConvolveOp>(op) || !isFloat(dtypeOf(op->getResult(0))) ||
        !constants.contains(op->getOperand(1)))
      continue;
    const Chain chain = chainAfter(op->getResult(0), constants);
    if (llvm::any_of(chain.steps, scales) ? !isShared(op->getOperand(1)) : chain.steps.size() > 1)
      fold(op, chain);
  }
  removeDeadOps(function);
}

} // namespace quadrel::compiler::graph
