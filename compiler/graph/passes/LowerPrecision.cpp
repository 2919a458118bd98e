// Does f32 work in f16 or bf16, as PrecisionPlan.cpp decides, or MixedPrecision.cpp for a step of
// training. A lowered op is replaced by its half twin and a cast back to f32, which the next
// lowered op looks through, so casts are left only where f32 is kept.
//
// Where f16 is quicker than bf16, work in bf16 first becomes work in f32, which has its range. What
// an f16 cannot hold then stays in f32 by the same rules.

#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/passes/PrecisionPlan.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"

namespace quadrel::compiler::graph {
namespace {

/// Moves the ops of a plan from one float type to another.
class Retyping {
public:
  Retyping(DType from, DType to, const PrecisionPlan &plan) : from_(from), to_(to), plan_(plan) {}

  void run() {
    for (Operation *op : plan_.lowered)
      retype(op);
  }

private:
  bool isOld(Value value) const { return dtypeOf(value) == from_; }

  void retype(Operation *op) {
    if (plan_.rounded.contains(op))
      return round(op->getResult(0));
    mlir::OpBuilder at(op);
    Builder builder(at, op->getLoc());
    SmallVector<Value> operands(op->getOperands());
    for (const auto [index, operand] : llvm::enumerate(operands))
      if (isOld(operand) && (index != 3 || !plan_.keepBias.contains(op)))
        operand = twinOf(operand);
    Value result = op->getResult(0);
    ir::Op primitive = *primitiveOf(op);
    if (auto *pad = std::get_if<ir::Pad>(&primitive))
      pad->value = Scalar::ofReal(to_, pad->value.real());
    const Value twin =
        builder.create(primitive, operands, isOld(result) ? to_ : dtypeOf(result), shapeOf(result));
    const Value replacement = builder.convert(twin, dtypeOf(result));
    if (isOld(result))
      twins_[replacement] = twin;
    result.replaceAllUsesWith(replacement);
  }

  void round(Value result) {
    mlir::OpBuilder at(result.getContext());
    at.setInsertionPointAfterValue(result);
    Builder builder(at, result.getLoc());
    const Value twin = builder.convert(result, to_);
    const Value replacement = builder.convert(twin, from_);
    twins_[replacement] = twin;
    result.replaceAllUsesExcept(replacement, twin.getDefiningOp());
  }

  /// Casts the tensor under a chain of views, once, so that all its views share the cast.
  Value twinOf(Value value) {
    SmallVector<Value> chain{value};
    while (!twins_.contains(chain.back()) && isView(chain.back().getDefiningOp()))
      chain.push_back(chain.back().getDefiningOp()->getOperand(0));
    Value twin;
    for (const Value link : llvm::reverse(chain)) {
      if (!twins_.contains(link)) {
        mlir::OpBuilder at(link.getContext());
        at.setInsertionPointAfterValue(link);
        Builder builder(at, link.getLoc());
        twins_[link] = twin ? builder.replay(link.getDefiningOp(), twin) : castBase(builder, link);
      }
      twin = twins_[link];
    }
    return twin;
  }

  Value castBase(Builder &builder, Value x) {
    if (const std::optional<double> real = realOf(x))
      return builder.literal(Scalar::ofReal(to_, *real), shapeOf(x));
    return builder.convert(plan_.unread.contains(x) ? saturate(builder, x) : x, to_);
  }

  /// Keeps a finite number finite.
  Value saturate(Builder &builder, Value x) const {
    const double largest = largestFinite(to_);
    const Value infinity = builder.literalLike(x, std::numeric_limits<double>::infinity());
    const Value isFinite = builder.map(Kind::Lt, {builder.map(Kind::Abs, x), infinity});
    const Value raised = builder.map(Kind::Max, {x, builder.literalLike(x, -largest)});
    const Value clamped = builder.map(Kind::Min, {raised, builder.literalLike(x, largest)});
    return builder.map(Kind::Select, {isFinite, clamped, x});
  }

  DType from_;
  DType to_;
  const PrecisionPlan &plan_;
  /// What stands for each value of the old type.
  llvm::DenseMap<Value, Value> twins_;
};

/// All the work on bf16, but for what only chooses or replaces elements of a tensor that is stored
/// so. Such a tensor may be a table or a cache, which is far larger than the part that is used.
PrecisionPlan planWidening(FuncOp function) {
  const auto isBf16 = [](Value value) { return dtypeOf(value) == DType::BF16; };
  PrecisionPlan plan;
  Constants constants;
  llvm::DenseSet<Value> widened;
  for (Operation *op : valueOpsOf(function)) {
    const Value result = op->getResult(0);
    if ((!isBf16(result) && llvm::none_of(op->getOperands(), isBf16)) ||
        constants.contains(result) || isKind(op, {Kind::Bitcast}))
      continue;
    if ((isView(op) || isa<GatherOp, ScatterOp>(op)) && !widened.contains(op->getOperand(0)) &&
        !constants.contains(op->getOperand(0)))
      continue;
    plan.lowered.push_back(op);
    widened.insert(result);
  }
  return plan;
}

} // namespace

void lowerPrecision(FuncOp function, const Options &options, const BackEndTraits &traits) {
  if (options.precision != Precision::F16 && options.precision != Precision::BF16)
    return;
  const DType half = options.precision == Precision::F16 ? DType::F16 : DType::BF16;
  if (lowersBf16(half, traits))
    if (const PrecisionPlan widening = planWidening(function); !widening.lowered.empty()) {
      Retyping(DType::BF16, DType::F32, widening).run();
      simplify(function);
    }
  const PrecisionPlan plan = function->hasAttr(trainingAttribute)
                                 ? planMixedPrecision(function, half, options)
                                 : planPrecision(function, half, options, traits);
  Retyping(DType::F32, half, plan).run();
  removeDeadOps(function);
}

} // namespace quadrel::compiler::graph
