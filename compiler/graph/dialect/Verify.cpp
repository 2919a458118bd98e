#include "compiler/graph/dialect/Encodings.hpp"
#include "compiler/mlir/Support.hpp"
#include "lib/ir/gradients/GradientOps.hpp"

#include <mlir/IR/TypeUtilities.h>

namespace quadrel::compiler::graph {
namespace {

/// Whether a primitive takes operands of the shapes `in` to a result of the shape `out`.
struct ShapeCheck {
  SmallVector<Dims> in;
  Dims out;

  int64_t rank() const { return std::ssize(out); }
  bool hasAxis(int64_t axis) const { return axis >= 0 && axis < rank(); }

  bool sameOff(int64_t axis, Dims shape) const {
    return hasAxis(axis) && shape.size() == out.size() &&
           shape.take_front(axis) == out.take_front(axis) &&
           shape.drop_front(axis + 1) == out.drop_front(axis + 1);
  }

  /// For the ops that keep their operand's rank, and have one entry of each list for each axis.
  bool everyAxis(ArrayRef<Dims> lists, llvm::function_ref<bool(int64_t)> holds) const {
    return in[0].size() == out.size() &&
           llvm::all_of(lists, [&](Dims list) { return list.size() == out.size(); }) &&
           llvm::all_of(llvm::seq(rank()), holds);
  }

  bool slides(const std::vector<ir::Window> &window) const {
    if (out.size() != window.size() + 2 || in[0].size() != out.size() || in[0][0] != out[0])
      return false;
    return llvm::all_of(llvm::seq(window.size()), [&](size_t i) {
      return window[i].stride > 0 && window[i].outputSize(in[0][i + 1]) == out[i + 1];
    });
  }

  bool operator()(const ir::Constant &op) const {
    return !op.weight || Dims(op.weight->type().shape) == out;
  }
  bool operator()(const ir::Iota &) const { return rank() == 1; }
  bool operator()(const ir::Map &op) const {
    return in.size() == ir::arity(op.kind) && llvm::count(in, out) == in.size();
  }
  bool operator()(const ir::Reshape &) const { return productOf(in[0]) == productOf(out); }
  bool operator()(const ir::Transpose &op) const {
    return everyAxis({op.permutation}, [&](int64_t i) {
      const int64_t from = op.permutation[i];
      return hasAxis(from) && llvm::is_contained(op.permutation, i) && in[0][from] == out[i];
    });
  }
  bool operator()(const ir::Broadcast &) const {
    return everyAxis({}, [&](int64_t i) { return in[0][i] == 1 || in[0][i] == out[i]; });
  }
  bool operator()(const ir::Slice &op) const {
    return everyAxis({op.starts, op.steps}, [&](int64_t i) {
      const int64_t last = op.starts[i] + ((out[i] - 1) * op.steps[i]);
      return out[i] == 0 ||
             (std::min(op.starts[i], last) >= 0 && std::max(op.starts[i], last) < in[0][i]);
    });
  }
  bool operator()(const ir::Pad &op) const {
    return everyAxis({op.low, op.high}, [&](int64_t i) {
      return op.low[i] >= 0 && op.high[i] >= 0 && op.low[i] + in[0][i] + op.high[i] == out[i];
    });
  }
  bool operator()(const ir::Concat &op) const {
    int64_t total = 0;
    for (const Dims piece : in) {
      if (!sameOff(op.axis, piece))
        return false;
      total += piece[op.axis];
    }
    return !in.empty() && total == out[op.axis];
  }
  bool operator()(const ir::Gather &op) const { return sameOff(op.axis, in[0]) && in[1] == out; }
  bool operator()(const ir::Scatter &op) const {
    return in[0] == out && sameOff(op.axis, in[1]) && in[2] == in[1];
  }
  bool operator()(const ir::Reduce &op) const {
    return llvm::is_sorted(op.axes) && everyAxis({}, [&](int64_t i) {
             return out[i] == (llvm::is_contained(op.axes, i) ? 1 : in[0][i]);
           });
  }
  bool operator()(const ir::ArgReduce &op) const {
    return sameOff(op.axis, in[0]) && out[op.axis] == 1;
  }
  bool operator()(const ir::Scan &op) const { return hasAxis(op.axis) && in[0] == out; }
  bool operator()(const ir::Sort &op) const { return hasAxis(op.axis) && in[0] == out; }
  bool operator()(const ir::Contract &) const {
    if (in[1].size() < 2 || in[0].size() + 1 < in[1].size() || !sameOff(rank() - 1, in[0]))
      return false;
    const size_t batch = in[1].size() - 2;
    return in[1].take_front(batch) == out.take_front(batch) && in[1][batch] == in[0].back() &&
           in[1].back() == out.back();
  }
  bool operator()(const ir::PackedContract &op) const {
    return sameOff(rank() - 1, in[0]) && in[1].size() == 3 && in[1][0] == out.back() &&
           in[1][1] * in[1][2] * 8 == in[0].back() * op.bits && in[2] == in[1].drop_back() &&
           in[3] == in[2];
  }
  bool operator()(const ir::GatherContract &) const {
    return rank() == 3 && sameOff(2, in[0]) && in[1].size() == 3 && in[1][1] == in[0][2] &&
           in[1][2] == out[2] && in[2] == out.take_front();
  }
  bool operator()(const ir::Convolve &op) const {
    return slides(op.window) && in[1].size() == out.size() && in[1].front() == out.back() &&
           in[1].back() * op.groups == in[0].back();
  }
  bool operator()(const ir::Pool &op) const {
    return slides(op.window) && in[0].back() == out.back();
  }
  bool operator()(const ir::Attention &op) const {
    const Dims q = in[0];
    const Dims k = in[1];
    if (rank() != 4 || !sameOff(3, q) || k.size() != 4 || k[2] == 0)
      return false;
    const size_t adjustments = op.adjustments(in.size());
    return k[0] == q[0] && k[3] == q[3] && q[2] % k[2] == 0 &&
           in[2].equals({k[0], k[1], k[2], out[3]}) && adjustments <= (op.masked ? 2 : 1) &&
           (!op.hasLengths || in.back().equals({q[0]})) &&
           llvm::all_of(ArrayRef(in).slice(3, adjustments),
                        [&](Dims x) { return x.equals({q[0], q[2], q[1], k[1]}); });
  }
  bool operator()(const ir::WeightGradient &op) const {
    return ShapeCheck{{in[0], out}, in[1]}(op.forward);
  }
  bool operator()(const ir::PoolGradient &op) const {
    return in[0] == out && ShapeCheck{{out}, in[1]}(op.forward);
  }
  bool operator()(const ir::NormGradient &) const {
    return rank() > 0 && llvm::count(in, out) == 2;
  }
  bool operator()(const ir::AttentionGradient &op) const {
    return in.size() >= 5 && !op.forward.hasLengths && in.end()[-2] == in.back() &&
           ShapeCheck{{in.begin(), in.end() - 2}, in.back()}(op.forward) && productOf(in[0]) > 0 &&
           out.equals(ir::attentionGradientShape(in[0].vec(), in[1].vec(), in[2].vec()));
  }
  /// Softmax and Norm.
  bool operator()(const auto &) const { return rank() > 0 && in[0] == out; }
};

bool mapTypesAgree(MapOp op) {
  const DType result = dtypeOf(op.getResult());
  const DType last = dtypeOf(op.getInputs().back());
  const DType first = dtypeOf(op.getOperand(0));
  switch (op.getKind()) {
  case Kind::Convert:
    return true;
  case Kind::Bitcast:
    return sizeOf(first) == sizeOf(result);
  case Kind::Eq:
  case Kind::Ne:
  case Kind::Lt:
  case Kind::Le:
    return first == last && result == DType::Bool;
  case Kind::Select:
    return first == DType::Bool && dtypeOf(op.getOperand(1)) == result && last == result;
  default:
    return first == result && last == result;
  }
}

bool encodingsAgree(Operation *op, ArrayRef<DType> encodings) {
  const DType result = dtypeOf(op->getResult(0));
  return isa<ContractOp, ConvolveOp>(op) &&
         llvm::equal(op->getOperands(), encodings, [&](Value operand, DType encoding) {
           return dtypeOf(operand) == (isStorageOnly(encoding) ? DType::U8 : encoding) &&
                  (sizeOf(encoding) == 1 || encoding == DType::BF16) &&
                  result == (isInteger(encoding) ? DType::I32 : DType::F32);
         });
}

bool typesAgree(Operation *op) {
  const DType result = dtypeOf(op->getResult(0));
  if (auto map = dyn_cast<MapOp>(op))
    return mapTypesAgree(map);
  if (const std::vector<DType> encodings = encodingsOf(op); !encodings.empty())
    return encodingsAgree(op, encodings);
  if (isa<ArgReduceOp, SortOp>(op))
    return result == DType::I64;
  if (isa<LiteralOp, PadOp>(op) &&
      cast<mlir::TypedAttr>(op->getAttr("value")).getType() != scalarType(op->getContext(), result))
    return false;
  return llvm::all_of(op->getOpOperands(), [&](mlir::OpOperand &operand) {
    const DType type = dtypeOf(operand.get());
    if (isa<GatherOp, ScatterOp, GatherContractOp>(op) &&
        operand.getOperandNumber() == (isa<GatherContractOp>(op) ? 2 : 1))
      return type == DType::I32 || type == DType::I64;
    if (isa<PackedContractOp>(op) && operand.getOperandNumber() % 2 == 1)
      return type == DType::U8;
    const size_t number = operand.getOperandNumber();
    const size_t count = attendedOperands(op).size();
    if (const auto attention = attentionOf(op); attention && number > 2 && number < count) {
      if (attention->hasLengths && number + 1 == count)
        return type == DType::I32;
      if (attention->masked && number == attention->maskIndex(count))
        return type == DType::Bool;
      return type == result || type == accumulatorOf(result);
    }
    return type == result;
  });
}

} // namespace

mlir::LogicalResult verifyShapeRule(Operation *op) {
  ShapeCheck check{{}, shapeOf(op->getResult(0))};
  for (const Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
    if (!dtypeOf(mlir::getElementTypeOrSelf(value)))
      return op->emitOpError("has an unknown element type");
  for (const Value operand : op->getOperands())
    check.in.push_back(shapeOf(operand));
  const std::optional<ir::Op> primitive = primitiveOf(op);
  if (primitive && !std::visit(check, *primitive))
    return op->emitOpError("has shapes that do not agree");
  if (!typesAgree(op))
    return op->emitOpError("has element types that do not agree");
  return mlir::success();
}

mlir::LogicalResult YieldOp::verify() {
  if (!llvm::equal(getOperandTypes(), (*this)->getParentOp()->getResultTypes()))
    return emitOpError("must give its parent's result types");
  return mlir::success();
}

mlir::LogicalResult WhileOp::verify() {
  if (!llvm::equal(getOperandTypes(), getResultTypes()) ||
      !llvm::equal(getBody().getArgumentTypes(), getResultTypes()))
    return emitOpError("must take, carry and give the same types");
  if (getInitial().empty() || getOperand(0).getType() != tensorType(getContext(), DType::Bool, {}))
    return emitOpError("must carry a bool scalar first");
  return mlir::success();
}

mlir::LogicalResult PrepareOp::verify() {
  for (Operation &op : getBody().front())
    for (Value operand : op.getOperands())
      if (operand.getParentRegion() != &getBody())
        return op.emitOpError("uses a value from outside the preparation");
  return mlir::success();
}

mlir::LogicalResult KernelOp::verify() {
  if (getValues().empty() || rankOf(getResult(0)) == 0 || countOf(getResult(0)) == 0)
    return emitOpError("must have a result, of rank 1 or more, that is not empty");
  mlir::Block &body = getBody().front();
  for (Operation &op : body.without_terminator()) {
    if (!isPointwise(&op) && !isa<LiteralOp>(op) && !(isAnchor(&op) && &op == &body.front()))
      return op.emitOpError("is neither the kernel's anchor nor pointwise");
    if (shapeOf(op.getResult(0)) != shapeOf(getResult(0)))
      return op.emitOpError("must have the kernel's shape");
  }
  return mlir::success();
}

} // namespace quadrel::compiler::graph
