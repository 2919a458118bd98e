// Front ends spell a cast to a float of 8 bits as some thirty operations on integers. Where the
// back end has an instruction for it, a saturating cast becomes a Convert to that type and a
// Bitcast to its code. It is known by comparing it, op for op, with the same cast simplified alone.

#include "compiler/graph/Import.hpp"
#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"
#include "lib/ir/lowerings/LowBit.hpp"

namespace quadrel::compiler::graph {
namespace {

class CastPattern {
public:
  CastPattern(mlir::MLIRContext &context, DType type) : type(type) {
    ir::Function cast;
    cast.addOutput(ir::encode(cast.addParameter({DType::F32, {2}}), type));
    function_ = importFunction(context, cast);
    simplify(*function_);
  }

  /// The f32 value of which `codes` is the cast, or null.
  Value operandOf(Value codes) {
    mlir::Block &body = function_->front();
    found_.clear();
    return matches(body.getTerminator()->getOperand(0), codes) ? found_.lookup(body.getArgument(0))
                                                               : Value();
  }

  const DType type;

private:
  bool matches(Value expected, Value value) {
    if (const std::optional<Scalar> scalar = literalOf(expected))
      return literalOf(value) == scalar;
    if (const auto [entry, isNew] = found_.try_emplace(expected, value); !isNew)
      return entry->second == value;
    if (dtypeOf(expected) != dtypeOf(value))
      return false;
    auto step = expected.getDefiningOp<MapOp>();
    if (!step)
      return isa<mlir::BlockArgument>(expected);
    MapOp op = mapOf(value, step.getKind());
    return op && llvm::equal(step.getInputs(), op.getInputs(),
                             [&](Value a, Value b) { return matches(a, b); });
  }

  mlir::OwningOpRef<FuncOp> function_;
  llvm::DenseMap<Value, Value> found_;
};

} // namespace

void recogniseFloat8Casts(FuncOp function, const BackEndTraits &traits) {
  if (!traits.convertsToF8)
    return;
  std::deque<CastPattern> patterns;
  rewriteInOrder(function, [&](Builder &builder, Constants &constants, Operation *op) -> Value {
    const Value codes = op->getResult(0);
    if (!isKind(op, {Kind::Convert}) || dtypeOf(codes) != DType::U8 ||
        !mapOf(op->getOperand(0), Kind::Select) || constants.contains(codes))
      return {};
    if (patterns.empty())
      for (const DType type : {DType::F8E4M3FN, DType::F8E5M2})
        patterns.emplace_back(*function.getContext(), type);
    for (CastPattern &pattern : patterns)
      if (const Value x = pattern.operandOf(codes))
        return builder.create(ir::Map{Kind::Bitcast}, builder.convert(x, pattern.type), DType::U8,
                              shapeOf(codes));
    return {};
  });
}

} // namespace quadrel::compiler::graph
