// Ops to primitives, and back.

#include "compiler/graph/dialect/Dialect.hpp"
#include "lib/support/Overloaded.hpp"

#include <llvm/ADT/TypeSwitch.h>

namespace quadrel::compiler::graph {
namespace {

template <typename Op> std::vector<ir::Window> windowOf(Op op) {
  std::vector<ir::Window> window;
  for (const auto [size, stride, dilation, low, high] :
       llvm::zip(op.getSizes(), op.getStrides(), op.getDilations(), op.getLow(), op.getHigh()))
    window.push_back({size, stride, dilation, low, high});
  return window;
}

/// A window as one list for each of its fields.
struct WindowLists {
  explicit WindowLists(const std::vector<ir::Window> &window) {
    for (const ir::Window &axis : window) {
      sizes.push_back(axis.size);
      strides.push_back(axis.stride);
      dilations.push_back(axis.dilation);
      low.push_back(axis.padLow);
      high.push_back(axis.padHigh);
    }
  }

  SmallVector<int64_t> sizes, strides, dilations, low, high;
};

template <typename Op> ir::Attention optionsOf(Op op) {
  const auto has = [&](DType type) {
    return llvm::any_of(op->getOperands(), [&](Value operand) { return dtypeOf(operand) == type; });
  };
  return {.scale = op.getScale(),
          .causal = op.getCausal(),
          .zeroMaskedRows = op.getZeroMaskedRows(),
          .zeroNaNRows = op.getZeroNaNRows(),
          .masked = has(DType::Bool),
          .fill = op.getFill(),
          .addsFill = op.getAddsFill(),
          .hasLengths = has(DType::I32)};
}

} // namespace

std::optional<ir::Attention> attentionOf(Operation *op) {
  return llvm::TypeSwitch<Operation *, std::optional<ir::Attention>>(op)
      .Case<AttentionOp, AttentionGradientOp>([](auto op) { return optionsOf(op); })
      .Default([](Operation *) { return std::nullopt; });
}

std::optional<ir::Op> primitiveOf(Operation *op) {
  return llvm::TypeSwitch<Operation *, std::optional<ir::Op>>(op)
      .Case([](MapOp op) { return ir::Map{op.getKind()}; })
      .Case<ReshapeOp, CopyOp>([](auto) { return ir::Reshape{}; })
      .Case([](TransposeOp op) { return ir::Transpose{op.getPermutation().vec()}; })
      .Case([](BroadcastOp) { return ir::Broadcast{}; })
      .Case([](SliceOp op) { return ir::Slice{op.getStarts().vec(), op.getSteps().vec()}; })
      .Case([](WeightOp op) {
        return ir::Constant{cast<GraphDialect>(op->getDialect())->weight(op.getIndex())};
      })
      .Case([](IotaOp) { return ir::Iota{}; })
      .Case([](PadOp op) {
        return ir::Pad{op.getLow().vec(), op.getHigh().vec(),
                       toScalar(op.getValue(), dtypeOf(op.getResult()))};
      })
      .Case([](ConcatOp op) { return ir::Concat{op.getAxis()}; })
      .Case([](GatherOp op) { return ir::Gather{op.getAxis()}; })
      .Case([](ScatterOp op) { return ir::Scatter{op.getAxis(), op.getCombine()}; })
      .Case([](ReduceOp op) { return ir::Reduce{op.getCombine(), op.getAxes().vec()}; })
      .Case(
          [](ArgReduceOp op) { return ir::ArgReduce{op.getCombine(), op.getAxis(), op.getLast()}; })
      .Case([](ScanOp op) { return ir::Scan{op.getCombine(), op.getAxis()}; })
      .Case([](SortOp op) { return ir::Sort{op.getAxis(), op.getDescending()}; })
      .Case([](ContractOp) { return ir::Contract{}; })
      .Case([](PackedContractOp op) { return ir::PackedContract{op.getBits()}; })
      .Case([](GatherContractOp) { return ir::GatherContract{}; })
      .Case([](ConvolveOp op) { return ir::Convolve{windowOf(op), op.getGroups()}; })
      .Case([](PoolOp op) { return ir::Pool{op.getCombine(), windowOf(op)}; })
      .Case([](SoftmaxOp) { return ir::Softmax{}; })
      .Case([](NormOp op) { return ir::Norm{op.getEpsilon(), op.getCentred()}; })
      .Case([](AttentionOp op) { return optionsOf(op); })
      .Case([](WeightGradientOp op) { return ir::WeightGradient{{windowOf(op), op.getGroups()}}; })
      .Case([](PoolGradientOp op) { return ir::PoolGradient{{op.getCombine(), windowOf(op)}}; })
      .Case([](NormGradientOp op) { return ir::NormGradient{{op.getEpsilon(), op.getCentred()}}; })
      .Case([](AttentionGradientOp op) { return ir::AttentionGradient{optionsOf(op)}; })
      .Default([](Operation *) { return std::nullopt; });
}

Value createPrimitive(mlir::OpBuilder &builder, mlir::Location location, const ir::Op &primitive,
                      ValueRange in, mlir::Type type) {
  mlir::MLIRContext *context = builder.getContext();
  const auto make = [&]<typename Op>(Op, const auto &...arguments) -> Value {
    return Op::create(builder, location, type, arguments...);
  };
  const auto convolve = [&](auto kind, const ir::Convolve &op) {
    const WindowLists w(op.window);
    return make(kind, in[0], in[1], w.sizes, w.strides, w.dilations, w.low, w.high, op.groups);
  };
  const auto pool = [&](auto kind, const ir::Pool &op, auto... operands) {
    const WindowLists w(op.window);
    return make(kind, operands..., op.combine, w.sizes, w.strides, w.dilations, w.low, w.high);
  };
  const auto attend = [&](auto kind, const ir::Attention &op) {
    return make(kind, in[0], in[1], in[2], in.drop_front(3), op.scale, op.causal, op.zeroMaskedRows,
                op.zeroNaNRows, op.fill, op.addsFill);
  };
  return std::visit(
      Overloaded{
          [&](const ir::Constant &op) {
            return make(WeightOp(),
                        context->getLoadedDialect<GraphDialect>()->addWeight(op.weight));
          },
          [&](const ir::Iota &) { return make(IotaOp()); },
          [&](const ir::Map &op) { return make(MapOp(), in, op.kind); },
          [&](const ir::Reshape &) { return make(ReshapeOp(), in[0]); },
          [&](const ir::Transpose &op) { return make(TransposeOp(), in[0], op.permutation); },
          [&](const ir::Broadcast &) { return make(BroadcastOp(), in[0]); },
          [&](const ir::Slice &op) { return make(SliceOp(), in[0], op.starts, op.steps); },
          [&](const ir::Pad &op) {
            return make(PadOp(), in[0], op.low, op.high, toAttribute(context, op.value));
          },
          [&](const ir::Concat &op) { return make(ConcatOp(), in, op.axis); },
          [&](const ir::Gather &op) { return make(GatherOp(), in[0], in[1], op.axis); },
          [&](const ir::Scatter &op) {
            return make(ScatterOp(), in[0], in[1], in[2], op.combine, op.axis);
          },
          [&](const ir::Reduce &op) { return make(ReduceOp(), in[0], op.combine, op.axes); },
          [&](const ir::ArgReduce &op) {
            return make(ArgReduceOp(), in[0], op.combine, op.axis, op.last);
          },
          [&](const ir::Scan &op) { return make(ScanOp(), in[0], op.combine, op.axis); },
          [&](const ir::Sort &op) { return make(SortOp(), in[0], op.axis, op.descending); },
          [&](const ir::Contract &) { return make(ContractOp(), in[0], in[1]); },
          [&](const ir::PackedContract &op) {
            return make(PackedContractOp(), in[0], in[1], in[2], in[3], op.bits);
          },
          [&](const ir::GatherContract &) { return make(GatherContractOp(), in[0], in[1], in[2]); },
          [&](const ir::Convolve &op) { return convolve(ConvolveOp(), op); },
          [&](const ir::Pool &op) { return pool(PoolOp(), op, in[0]); },
          [&](const ir::Softmax &) { return make(SoftmaxOp(), in[0]); },
          [&](const ir::Norm &op) { return make(NormOp(), in[0], op.epsilon, op.centred); },
          [&](const ir::Attention &op) { return attend(AttentionOp(), op); },
          [&](const ir::WeightGradient &op) { return convolve(WeightGradientOp(), op.forward); },
          [&](const ir::PoolGradient &op) {
            return pool(PoolGradientOp(), op.forward, in[0], in[1]);
          },
          [&](const ir::NormGradient &op) {
            return make(NormGradientOp(), in[0], in[1], op.forward.epsilon, op.forward.centred);
          },
          [&](const ir::AttentionGradient &op) {
            return attend(AttentionGradientOp(), op.forward);
          },
          [](const auto &) { return Value(); }},
      primitive);
}

} // namespace quadrel::compiler::graph
