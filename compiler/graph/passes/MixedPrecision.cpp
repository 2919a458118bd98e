// The precision of a step of training. Products, attention and norms work on halves. Activations,
// which are their results and what is made of those element by element, are stored as halves. Sums,
// the statistics that come of them, the weights and the optimiser's work stay in f32.
//
// An activation that meets a statistic or a weight is widened, so that neither is rounded:
//
//   x                   a half
//   mean(x)             f32, a statistic
//   x - mean(x)         computed in f32, and rounded since several ops read it
//   exp(x - total) * g  computed in f32 throughout, and rounded once

#include "compiler/graph/passes/Magnitudes.hpp"
#include "compiler/graph/passes/PrecisionPlan.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"

namespace quadrel::compiler::graph {
namespace {

enum class Class : std::uint8_t {
  Other,
  Statistic,
  /// An activation in f32, which its one user takes as it is.
  Wide,
  Half,
};

/// Whether the op makes terms that a sum needs in f32: squares or exponentials.
bool makesLargeTerms(Operation *op) {
  const bool squares = isKind(op, {Kind::Mul}) && op->getOperand(0) == op->getOperand(1);
  return (squares || isKind(op, {Kind::Exp, Kind::Pow})) &&
         llvm::any_of(op->getUsers(), accumulates);
}

class Planner {
public:
  Planner(FuncOp function, DType half, const Options &options)
      : half_(half), keptNames_(options.keepF32), updates_(updateValuesOf(function)) {
    for (Operation *op : valueOpsOf(function))
      if (!constants_.contains(op->getResult(0)))
        if (const Class found = decide(op); isF32(op->getResult(0)))
          classes_[op->getResult(0)] = found;
  }

  PrecisionPlan plan;

private:
  bool reads(Operation *op, Class wanted) const {
    return llvm::any_of(op->getOperands(), [&](Value x) { return classes_.lookup(x) == wanted; });
  }

  Class decide(Operation *op) {
    const Value result = op->getResult(0);
    const bool readsActivation = reads(op, Class::Half) || reads(op, Class::Wide);
    if (isNamed(op, keptNames_) && !isView(op))
      return Class::Other;
    if (isF32(result) && (isHeavy(op) || isGradient(op) || isa<NormOp>(op)))
      return lower(op);
    if (updates_.contains(result) && !isView(op))
      return accumulates(op) || reads(op, Class::Statistic) ? Class::Statistic : Class::Other;
    if (accumulates(op) || (isa<MapOp>(op) && llvm::any_of(op->getOperands(), [&](Value x) {
                              return classes_.lookup(x) == Class::Statistic &&
                                     !x.getDefiningOp<BroadcastOp>();
                            })))
      return Class::Statistic;
    if (!readsActivation)
      return isView(op) && reads(op, Class::Statistic) ? Class::Statistic : Class::Other;
    if (isView(op) && updates_.contains(result))
      return Class::Other;
    if (!isa<MapOp, SoftmaxOp>(op) || takesHalves(op))
      return lower(op);
    if (!isF32(result) || (result.hasOneUse() && isa<MapOp, SoftmaxOp>(*result.user_begin())) ||
        llvm::all_of(op->getUsers(), accumulates))
      return Class::Wide;
    plan.rounded.insert(op);
    return lower(op);
  }

  bool takesHalves(Operation *op) const {
    if (isKind(op, {Kind::Bitcast}) || makesLargeTerms(op))
      return false;
    // A library can add a bias to a product only in the product's type.
    const auto isProduct = [](Value x) {
      peelViews(x);
      return llvm::isa_and_present<ContractOp, GatherContractOp, ConvolveOp>(x.getDefiningOp());
    };
    const auto isBias = [&](Value x) {
      const Value own = skipBroadcast(x);
      return isKind(op, {Kind::Add}) && own != x && isa<mlir::BlockArgument>(skipReshapes(own)) &&
             countOf(own) == shapeOf(x).back() && llvm::any_of(op->getOperands(), isProduct);
    };
    return llvm::all_of(op->getOperands(), [&](Value x) {
      const std::optional<double> real = realOf(x);
      return !isF32(x) || classes_.lookup(x) == Class::Half || (real ? fits(*real) : isBias(x));
    });
  }

  bool fits(double real) const {
    const double size = std::abs(real);
    return size == 0 || std::isinf(size) ||
           (size >= (half_ == DType::F16 ? 0x1p-14 : 0x1p-126) && size <= largestFinite(half_));
  }

  Class lower(Operation *op) {
    plan.lowered.push_back(op);
    if (hasBias(op) && classes_.lookup(op->getOperand(3)) != Class::Half)
      plan.keepBias.insert(op);
    return Class::Half;
  }

  DType half_;
  const std::vector<std::string> &keptNames_;
  llvm::DenseSet<Value> updates_;
  Constants constants_;
  llvm::DenseMap<Value, Class> classes_;
};

} // namespace

llvm::DenseSet<Value> updateValuesOf(FuncOp function) {
  SmallVector<Value> pending;
  for (mlir::OpOperand &result : function.front().getTerminator()->getOpOperands())
    if (function.getResultAttr(result.getOperandNumber(), overwritesAttribute))
      pending.push_back(result.get());
  function.walk([&](YieldOp yield) { llvm::append_range(pending, yield.getValues()); });
  llvm::DenseSet<Value> values;
  while (!pending.empty()) {
    const Value value = pending.pop_back_val();
    Operation *op = value.getDefiningOp();
    if (!isFloat(dtypeOf(value)) || !values.insert(value).second)
      continue;
    if (llvm::isa_and_present<ScatterOp>(op))
      pending.push_back(op->getOperand(0));
    else if (isView(op) || llvm::isa_and_present<MapOp, PadOp, ConcatOp>(op))
      llvm::append_range(pending, op->getOperands());
  }
  return values;
}

PrecisionPlan planMixedPrecision(FuncOp function, DType half, const Options &options) {
  return Planner(function, half, options).plan;
}

} // namespace quadrel::compiler::graph
