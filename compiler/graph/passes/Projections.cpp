#include "compiler/graph/passes/Projections.hpp"

#include "compiler/graph/support/Channels.hpp"

namespace quadrel::compiler::graph {

bool hasEpilogue(Value result) {
  return llvm::all_of(result.getUsers(), [](Operation *user) {
    return isa<ReshapeOp>(user) ? hasEpilogue(user->getResult(0)) : isPointwise(user);
  });
}

void mergeProjections(ArrayRef<Projection> projections, Value matrix) {
  ContractOp first = projections.front().op;
  const Value x = first.getLhs();
  mlir::OpBuilder at(first);
  Builder builder(at, first.getLoc());
  for (Projection each : projections)
    builder.absorb(each.result, {x, each.op.getRhs(), each.bias});

  Shape shape = shapeOf(x).vec();
  shape.back() = shapeOf(matrix).back();
  const int64_t axis = rankOf(x) - 1;
  Value merged = builder.create(ir::Contract{}, {x, matrix}, dtypeOf(x), shape);
  if (llvm::any_of(projections, [](const Projection &each) { return each.bias; })) {
    SmallVector<Value> biases;
    for (Projection each : projections) {
      const int64_t channels = shapeOf(each.op).back();
      biases.push_back(each.bias ? channelVector(builder, each.bias, channels)
                                 : builder.literal(Scalar::ofReal(dtypeOf(x), -0.0), channels));
    }
    merged = builder.map(Kind::Add,
                         {merged, broadcastAlong(builder, builder.concat(biases, 0), axis, shape)});
  }

  int64_t start = 0;
  for (Projection each : projections) {
    const int64_t channels = shapeOf(each.op).back();
    Builder own(at, each.op.getLoc());
    each.result.replaceAllUsesWith(
        own.reshape(own.sliceAxis(merged, axis, start, channels), shapeOf(each.result)));
    start += channels;
  }
}

} // namespace quadrel::compiler::graph
