// F32 is kept forwards, for values that a half cannot hold (Magnitudes.hpp), and backwards, from
// uses that make one of three demands of a value:
//
//   exact       every bit: casts to integers, angles, logarithms, what control flow passes, the
//               new value of a mutable parameter. The work before it is f32, back to a heavy op.
//   ranged      small values too: a logarithm, at f16. The products before it are f32 as well, back
//               to a bias or an activation function, as in a spectrogram.
//   unrounded   no first rounding: comparisons, sorts, a softmax's mask. Work that starts from f32
//               stays f32, but work on halves gains nothing from it.
//
// An activation that is quantised dynamically for a product meets no demand from its quantiser. It
// is stored and read twice, and a half holds three bits more than its codes will.

#include "compiler/graph/passes/PrecisionPlan.hpp"

#include "compiler/graph/passes/Magnitudes.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"
#include "lib/support/NodePattern.hpp"

namespace quadrel::compiler::graph {
namespace {

bool needsExactOperands(Operation *op) {
  return isa<IfOp, WhileOp, YieldOp>(op) ||
         isKind(op, {Kind::Bitcast, Kind::Sin, Kind::Cos, Kind::Tan, Kind::Log}) ||
         (isKind(op, {Kind::Convert}) && isInteger(dtypeOf(op->getResult(0))));
}

/// The x < 0 of a leaky ReLU or an ELU, which a rounding does not change.
bool picksBySign(Operation *op) {
  return llvm::any_of(op->getOperands(), [](Value operand) { return realOf(operand) == 0.0; }) &&
         llvm::all_of(op->getUsers(), [](Operation *user) { return isKind(user, {Kind::Select}); });
}

bool needsUnroundedOperands(Operation *op) {
  return isa<SoftmaxOp, SortOp, ArgReduceOp>(op) ||
         isKind(op, {Kind::Floor, Kind::Ceil, Kind::Round, Kind::Rem}) ||
         (isa<MapOp>(op) && isComparison(cast<MapOp>(op).getKind()) && !picksBySign(op));
}

/// The operand of a pointwise op that is neither a literal nor spread over the others, or null.
Value bulkOf(MapOp op) {
  const auto found = llvm::find_if(op.getInputs(), [](Value input) {
    return !literalOf(input) && !input.getDefiningOp<BroadcastOp>();
  });
  return found != op.getInputs().end() ? *found : Value();
}

/// The division x / scale from which an operand of a product was rounded to 8 bits, or null.
MapOp quantiserOf(Value operand) {
  constexpr int mostSteps = 16;
  bool isCoded = false;
  for (int step = 0; operand && step < mostSteps; ++step) {
    peelViews(operand);
    auto op = operand.getDefiningOp<MapOp>();
    if (isCoded && op && op.getKind() == Kind::Round)
      return mapOf(op.getOperand(0), Kind::Div);
    if (!op || !isKind(op, {Kind::Convert, Kind::Sub, Kind::Mul, Kind::Add, Kind::Min, Kind::Max,
                            Kind::Relu}))
      break;
    isCoded |= isInteger(dtypeOf(operand)) && sizeOf(dtypeOf(operand)) == 1;
    operand = bulkOf(op);
  }
  return {};
}

/// Whether the value is the sums of a product of integers, as floats.
bool isIntegerSums(Value value) {
  MapOp convert = mapOf(value, Kind::Convert);
  if (!convert)
    return false;
  Value sums = convert.getOperand(0);
  peelViews(sums);
  return isInteger(dtypeOf(sums)) &&
         llvm::isa_and_present<ContractOp, ConvolveOp>(sums.getDefiningOp());
}

class Planner {
public:
  Planner(FuncOp function, DType half, const Options &options, const BackEndTraits &traits)
      : half_(half), lowersBf16_(lowersBf16(half, traits)), keptNames_(options.keepF32),
        magnitudes_(function, half, traits.readsWeights, lowersBf16_) {
    std::vector<Operation *> ops;
    function.getBody().walk([&](Operation *op) { ops.push_back(op); });
    for (mlir::OpOperand &result : function.front().getTerminator()->getOpOperands())
      if (hasWideRange(result.get()) &&
          function.getResultAttr(result.getOperandNumber(), overwritesAttribute))
        exact_.insert(result.get());
    for (Operation *op : llvm::reverse(ops))
      passDemandsBack(op);
    for (Operation *op : valueOpsOf(function))
      if ((isF32(op->getResult(0)) || llvm::any_of(op->getOperands(), isF32)) &&
          !magnitudes_.isConstant(op->getResult(0)) && !keepsF32(op))
        lower(op);
  }

  PrecisionPlan plan;

private:
  /// Demands pass through what is still stored as bf16, to the f32 work before it.
  bool hasWideRange(Value value) const {
    return isF32(value) || (lowersBf16_ && dtypeOf(value) == DType::BF16);
  }

  /// Whether the op reads a stored bf16, which then counts as an input of f32 does.
  bool widensBf16(Operation *op) const {
    return lowersBf16_ && op != nullptr && isKind(op, {Kind::Convert}) &&
           dtypeOf(op->getOperand(0)) == DType::BF16;
  }

  /// Whether a tiny result comes of tiny operands.
  bool keepsRange(Operation *op) {
    if (isKind(op, {Kind::Add, Kind::Sub, Kind::Max}))
      return llvm::none_of(op->getOpOperands(), [&](mlir::OpOperand &use) {
        return magnitudes_.isOrdinaryConstant(use);
      });
    return isa<MapOp>(op) ? isKind(op, {Kind::Neg, Kind::Abs, Kind::Relu, Kind::Sqrt, Kind::Rsqrt,
                                        Kind::Mul, Kind::Div, Kind::Pow, Kind::Min, Kind::Select})
                          : !isa<SoftmaxOp, NormOp, AttentionOp>(op);
  }

  void passDemandsBack(Operation *op) {
    const Value result = op->getNumResults() == 1 ? op->getResult(0) : Value();
    const bool passes = !isHeavy(op) && !isa<SoftmaxOp, NormOp>(op);
    const bool isRanged = (half_ == DType::F16 && isKind(op, {Kind::Log})) ||
                          (ranged_.contains(result) && keepsRange(op));
    const bool isExact = isRanged || needsExactOperands(op) || (passes && exact_.contains(result));
    const bool isUnrounded = needsUnroundedOperands(op) || (passes && unrounded_.contains(result));
    if (isa<ContractOp, ConvolveOp>(op))
      if (MapOp quantiser = quantiserOf(op->getOperand(0));
          quantiser && !magnitudes_.isConstant(quantiser.getOperand(1)))
        quantised_.insert(quantiser.getOperand(0));
    const bool mayQuantise = isa<ReduceOp>(op) || isKind(op, {Kind::Div});
    // Such sums are huge, and their scale is tiny.
    if (isKind(op, {Kind::Mul}) && isIntegerSums(op->getOperand(0)))
      exact_.insert(op->getOperand(1));
    for (const Value operand : op->getOperands()) {
      if (!hasWideRange(operand) || (mayQuantise && quantised_.contains(operand)))
        continue;
      if (isRanged)
        ranged_.insert(operand);
      if (isExact)
        exact_.insert(operand);
      if (isUnrounded)
        unrounded_.insert(operand);
    }
    if (hasBias(op))
      unrounded_.insert(op->getOperand(3));
  }

  /// Whether the operand is f32 that no half has rounded, and that may hold anything.
  bool isPristine(mlir::OpOperand &use) {
    return isF32(use.get()) && !halves_.contains(use.get()) &&
           (!magnitudes_.isConstant(use.get()) || magnitudes_.isUnread(use));
  }

  bool meetsDemand(Operation *op) {
    const Value result = op->getResult(0);
    if (isHeavy(op))
      return ranged_.contains(result);
    // Such as the fraction of a coordinate, of which halves would leave little.
    const bool subtractsExactValues =
        isKind(op, {Kind::Sub}) &&
        llvm::all_of(op->getOperands(), [&](Value operand) { return exact_.contains(operand); });
    if (exact_.contains(result) || needsExactOperands(op) || subtractsExactValues)
      return true;
    return (needsUnroundedOperands(op) || (unrounded_.contains(result) && !isa<NormOp>(op))) &&
           llvm::any_of(op->getOpOperands(), [&](mlir::OpOperand &use) { return isPristine(use); });
  }

  /// A few queries read the valid part of an f32 cache in less time than it takes to cast it all.
  bool readsF32Cache(Operation *op) {
    if (!isa<AttentionOp>(op) || !std::get<ir::Attention>(*primitiveOf(op)).hasLengths)
      return false;
    Value keys = op->getOperand(1);
    peelViews(keys);
    return shapeOf(op->getOperand(0))[1] <= ir::Attention::fewQueries &&
           isPristine(op->getOpOperand(1)) && !widensBf16(keys.getDefiningOp());
  }

  bool keepsF32(Operation *op) {
    const bool readsHalves =
        llvm::any_of(op->getOperands(), [&](Value operand) { return halves_.contains(operand); });
    if (isView(op))
      return !readsHalves;
    return (!isF32(op->getResult(0)) && !readsHalves) || widensBf16(op) || meetsDemand(op) ||
           magnitudes_.needsF32(op) || readsF32Cache(op) || isNamed(op, keptNames_);
  }

  void lower(Operation *op) {
    plan.lowered.push_back(op);
    if (isF32(op->getResult(0)))
      halves_.insert(op->getResult(0));
    if (hasBias(op) && (isPristine(op->getOpOperand(3)) || !magnitudes_.fits(op->getOpOperand(3))))
      plan.keepBias.insert(op);
    if (isa<ContractOp, PackedContractOp, GatherContractOp, ConvolveOp, GatherOp>(op))
      return;
    for (mlir::OpOperand &use : op->getOpOperands())
      if (Value base = use.get(); isF32(base) && magnitudes_.isUnread(use)) {
        peelViews(base);
        plan.unread.insert(base);
      }
  }

  DType half_;
  bool lowersBf16_;
  const std::vector<std::string> &keptNames_;
  Magnitudes magnitudes_;
  /// The activations that are quantised dynamically.
  llvm::DenseSet<Value> quantised_;
  llvm::DenseSet<Value> exact_;
  llvm::DenseSet<Value> ranged_;
  llvm::DenseSet<Value> unrounded_;
  /// The f32 results of lowered ops.
  llvm::DenseSet<Value> halves_;
};

} // namespace

bool hasBias(Operation *op) {
  return attentionOf(op) && attendedOperands(op).size() > 3 && isF32(op->getOperand(3));
}

bool isNamed(Operation *op, const std::vector<std::string> &patterns) {
  return llvm::any_of(patterns, [&](const std::string &pattern) {
    return llvm::any_of(sourcesOf(op->getLoc()),
                        [&](llvm::StringRef name) { return picksNode(pattern, name.str()); });
  });
}

PrecisionPlan planPrecision(FuncOp function, DType half, const Options &options,
                            const BackEndTraits &traits) {
  return Planner(function, half, options, traits).plan;
}

} // namespace quadrel::compiler::graph
