// Does f32 work in f16 or bf16, as PrecisionPlan.cpp decides, or MixedPrecision.cpp for a step of
// training. A lowered op is replaced by its half twin and a cast back to f32, which the next
// lowered op looks through, so casts are left only where f32 is kept.

#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/passes/PrecisionPlan.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"

namespace quadrel::compiler::graph {
namespace {

class Lowering {
public:
  Lowering(DType half, const PrecisionPlan &plan) : half_(half), plan_(plan) {}

  void lower(Operation *op) {
    if (plan_.rounded.contains(op))
      return round(op->getResult(0));
    mlir::OpBuilder at(op);
    Builder builder(at, op->getLoc());
    SmallVector<Value> operands(op->getOperands());
    for (const auto [index, operand] : llvm::enumerate(operands))
      if (isF32(operand) && (index != 3 || !plan_.keepBias.contains(op)))
        operand = narrow(operand);
    Value result = op->getResult(0);
    ir::Op primitive = *primitiveOf(op);
    if (auto *pad = std::get_if<ir::Pad>(&primitive))
      pad->value = Scalar::ofReal(half_, pad->value.real());
    const Value twin = builder.create(primitive, operands, isF32(result) ? half_ : dtypeOf(result),
                                      shapeOf(result));
    const Value replacement = builder.convert(twin, dtypeOf(result));
    if (isF32(result))
      twins_[replacement] = twin;
    result.replaceAllUsesWith(replacement);
  }

private:
  void round(Value result) {
    mlir::OpBuilder at(result.getContext());
    at.setInsertionPointAfterValue(result);
    Builder builder(at, result.getLoc());
    const Value twin = builder.convert(result, half_);
    const Value replacement = builder.convert(twin, DType::F32);
    twins_[replacement] = twin;
    result.replaceAllUsesExcept(replacement, twin.getDefiningOp());
  }

  /// Casts the tensor under a chain of views, once, so that all its views share the cast.
  Value narrow(Value value) {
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
      return builder.literal(Scalar::ofReal(half_, *real), shapeOf(x));
    return builder.convert(plan_.unread.contains(x) ? saturate(builder, x) : x, half_);
  }

  /// Keeps a finite number finite.
  Value saturate(Builder &builder, Value x) const {
    const double largest = largestFinite(half_);
    const Value infinity = builder.literalLike(x, std::numeric_limits<double>::infinity());
    const Value isFinite = builder.map(Kind::Lt, {builder.map(Kind::Abs, x), infinity});
    const Value raised = builder.map(Kind::Max, {x, builder.literalLike(x, -largest)});
    const Value clamped = builder.map(Kind::Min, {raised, builder.literalLike(x, largest)});
    return builder.map(Kind::Select, {isFinite, clamped, x});
  }

  DType half_;
  const PrecisionPlan &plan_;
  /// The half that stands for each f32 value.
  llvm::DenseMap<Value, Value> twins_;
};

} // namespace

void lowerPrecision(FuncOp function, const Options &options, const BackEndTraits &traits) {
  if (options.precision != Precision::F16 && options.precision != Precision::BF16)
    return;
  const DType half = options.precision == Precision::F16 ? DType::F16 : DType::BF16;
  const PrecisionPlan plan = function->hasAttr(trainingAttribute)
                                 ? planMixedPrecision(function, half, options)
                                 : planPrecision(function, half, options, traits);
  Lowering lowering(half, plan);
  for (Operation *op : plan.lowered)
    lowering.lower(op);
  removeDeadOps(function);
}

} // namespace quadrel::compiler::graph
