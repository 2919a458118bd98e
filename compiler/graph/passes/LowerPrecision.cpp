// Does f32 work in f16 or bf16. A lowered op is replaced by its half twin and a cast back to f32,
// which the next lowered op looks through, so casts are left only where f32 is kept.
//
// F32 is kept forwards from values that a half cannot hold ("wide": sums, integers, random bits,
// products with extreme literals), until they meet an ordinary activation; and backwards from uses
// that need every bit ("exact": casts to integers, angles, what control flow passes).

#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"
#include "lib/graph/LongLines.hpp"
#include "lib/support/NodePattern.hpp"

namespace quadrel::compiler::graph {
namespace {

bool isF32(Value value) { return dtypeOf(value) == DType::F32; }

PoolOp sumPoolOf(Operation *op) {
  auto pool = dyn_cast<PoolOp>(op);
  return pool && pool.getCombine() == ir::Combine::Sum ? pool : PoolOp();
}

/// The x * x that a pool sums, as in a local response norm, or null.
Value squaresPooledBy(Operation *op) {
  if (!sumPoolOf(op))
    return {};
  Value terms = op->getOperand(0);
  peelViews(terms);
  MapOp product = mapOf(terms, Kind::Mul);
  return product && product.getOperand(0) == product.getOperand(1) ? terms : Value();
}

bool poolsLargeSums(Operation *op) {
  return sumPoolOf(op) &&
         (squaresPooledBy(op) || ir::hasManyTaps(std::get<ir::Pool>(*primitiveOf(op)).window));
}

/// The ops that a lower precision exists for. A matmul of at most four terms moves coordinates.
bool isHeavy(Operation *op) {
  return (isa<ConvolveOp, PoolOp, AttentionOp>(op) && !poolsLargeSums(op)) ||
         (isa<ContractOp>(op) && shapeOf(op->getOperand(0)).back() > 4);
}

bool accumulates(Operation *op) {
  const auto grows = [](ir::Combine kind) {
    return kind != ir::Combine::Min && kind != ir::Combine::Max;
  };
  return (isa<ReduceOp>(op) && grows(cast<ReduceOp>(op).getCombine())) ||
         (isa<ScanOp>(op) && grows(cast<ScanOp>(op).getCombine())) || poolsLargeSums(op);
}

bool needsExactOperands(Operation *op) {
  auto map = dyn_cast<MapOp>(op);
  if (!map)
    return isa<IfOp, WhileOp, YieldOp>(op);
  const Kind kind = map.getKind();
  return kind == Kind::Bitcast || kind == Kind::Sin || kind == Kind::Cos || kind == Kind::Tan ||
         (kind == Kind::Convert && isInteger(dtypeOf(map.getResult())));
}

/// Clamping takes several passes over a constant, which is too dear for the bulk of the weights.
bool isBulkWeight(mlir::OpOperand &use, Value base) {
  constexpr int64_t largeTable = int64_t{1} << 20;
  return isa<ContractOp, ConvolveOp>(use.getOwner()) ||
         (isa<GatherOp>(use.getOwner()) && countOf(base) > largeTable);
}

class Lowering {
public:
  Lowering(DType half, const std::vector<std::string> &keptNames)
      : half_(half), largest_(largestFinite(half)), keptNames_(keptNames) {}

  void run(FuncOp function) {
    survey(function);
    for (Operation *op : valueOpsOf(function))
      if ((isF32(op->getResult(0)) || llvm::any_of(op->getOperands(), isF32)) &&
          !constants_.contains(op->getResult(0)))
        visit(op);
  }

private:
  void survey(FuncOp function) {
    std::vector<Operation *> ops;
    function.getBody().walk([&](Operation *op) { ops.push_back(op); });
    for (Operation *op : llvm::reverse(ops)) {
      const bool passesOn = op->getNumResults() == 1 && exact_.contains(op->getResult(0)) &&
                            !isHeavy(op) && !isa<SoftmaxOp, NormOp>(op);
      for (mlir::OpOperand &use : op->getOpOperands()) {
        Value base = use.get();
        if (isF32(base) && (passesOn || needsExactOperands(op)))
          exact_.insert(base);
        if (isAnchor(op) && constants_.contains(base)) {
          peelViews(base);
          if (isBulkWeight(use, base))
            bulk_.insert(base);
        }
      }
      if (const Value squares = squaresPooledBy(op))
        pooledSquares_.insert(squares);
      for (mlir::Region &region : op->getRegions())
        wide_.insert_range(region.getArguments());
    }
  }

  bool isNamed(Operation *op) const {
    return llvm::any_of(keptNames_, [&](const std::string &pattern) {
      return llvm::any_of(sourcesOf(op->getLoc()),
                          [&](llvm::StringRef name) { return picksNode(pattern, name.str()); });
    });
  }

  double smallestNormal() const { return half_ == DType::F16 ? 0x1p-14 : 0x1p-126; }

  bool isHuge(Value value) const {
    const double size = std::abs(realOf(value).value_or(0));
    return std::isfinite(size) && size > largest_;
  }

  bool isExtreme(Value value) const {
    const double size = std::abs(realOf(value).value_or(0));
    return isHuge(value) || (size > 0 && size < smallestNormal());
  }

  bool startsWide(Operation *op) const {
    auto map = dyn_cast<MapOp>(op);
    if (!map)
      return accumulates(op);
    if (pooledSquares_.contains(map))
      return true;
    const DType from = dtypeOf(map.getOperand(0));
    switch (map.getKind()) {
    case Kind::Convert:
      return sizeOf(from) > 1 && from != DType::F32 && from != half_;
    case Kind::Bitcast:
      return true;
    case Kind::Mul:
    case Kind::Exp:
    case Kind::Pow:
      // A product that has other users is an activation, which happens to be pooled.
      if (map.getKind() == Kind::Mul ? llvm::all_of(op->getUsers(), accumulates)
                                     : llvm::any_of(op->getUsers(), accumulates))
        return true;
      [[fallthrough]];
    case Kind::Add:
    case Kind::Sub:
    case Kind::Div:
      return llvm::any_of(op->getOperands(), [&](Value operand) { return isExtreme(operand); });
    default:
      return false;
    }
  }

  /// Such as the fraction of a coordinate, of which halves would leave little.
  bool subtractsExactValues(Operation *op) const {
    return mapOf(op->getResult(0), Kind::Sub) &&
           llvm::all_of(op->getOperands(), [&](Value operand) { return exact_.contains(operand); });
  }

  void visit(Operation *op) {
    const Value result = op->getResult(0);
    const auto any = [&](auto holds) { return llvm::any_of(op->getOperands(), holds); };
    const bool readsHalves = any([&](Value operand) { return halves_.contains(operand); });
    const bool readsWide =
        !isHeavy(op) && any([&](Value operand) { return wide_.contains(operand); });
    const bool starts = startsWide(op);
    const bool keeps = isView(op)
                           ? !readsHalves
                           : starts || readsWide || (!isF32(result) && !readsHalves) ||
                                 (exact_.contains(result) && !isHeavy(op)) ||
                                 needsExactOperands(op) || subtractsExactValues(op) || isNamed(op);
    if (!keeps)
      return lower(op);
    if (!isF32(result))
      return;
    const bool meetsActivation = any([&](Value operand) {
      return isF32(operand) && !wide_.contains(operand) && !constants_.contains(operand);
    });
    if (starts || (readsWide && !meetsActivation && !isa<SoftmaxOp, NormOp>(op)))
      wide_.insert(result);
    if (any([&](Value operand) { return isHuge(operand) || masks_.contains(operand); }) &&
        !isa<SoftmaxOp>(op))
      masks_.insert(result);
  }

  void lower(Operation *op) {
    mlir::OpBuilder at(op);
    Builder builder(at, op->getLoc());
    SmallVector<Value> operands(op->getOperands());
    for (const auto [index, operand] : llvm::enumerate(operands))
      if (isF32(operand))
        operand = narrow(operand, isa<AttentionOp>(op) && index == 3);
    Value result = op->getResult(0);
    ir::Op primitive = *primitiveOf(op);
    if (auto *pad = std::get_if<ir::Pad>(&primitive))
      pad->value = clamp(pad->value.real());
    const Value twin = builder.create(primitive, operands, isF32(result) ? half_ : dtypeOf(result),
                                      shapeOf(result));
    const Value replacement = builder.convert(twin, dtypeOf(result));
    if (isF32(result))
      halves_[replacement] = twin;
    result.replaceAllUsesWith(replacement);
  }

  /// A finite number stays finite, and one that is not zero stays so.
  Scalar clamp(double real) const {
    const double least = Scalar{half_, 1}.real();
    if (std::isfinite(real) && real != 0)
      real = std::copysign(std::clamp(std::abs(real), least, largest_), real);
    return Scalar::ofReal(half_, real);
  }

  /// Casts the tensor under a chain of views, once, so that all its views share the cast.
  Value narrow(Value value, bool isMask) {
    if (const Value twin = halves_.lookup(value))
      return twin;
    llvm::DenseMap<Value, Value> &casts = casts_[isMask ? 1 : 0];
    SmallVector<Value> chain{value};
    while (!casts.contains(chain.back()) && isView(chain.back().getDefiningOp()))
      chain.push_back(chain.back().getDefiningOp()->getOperand(0));
    Value twin;
    for (const Value link : llvm::reverse(chain)) {
      if (!casts.contains(link)) {
        mlir::OpBuilder at(link.getContext());
        at.setInsertionPointAfterValue(link);
        Builder builder(at, link.getLoc());
        casts[link] =
            twin ? builder.replay(link.getDefiningOp(), twin) : castBase(builder, link, isMask);
      }
      twin = casts[link];
    }
    return twin;
  }

  Value castBase(Builder &builder, Value x, bool isMask) {
    if (const std::optional<double> real = realOf(x))
      return builder.literal(clamp(*real), shapeOf(x));
    if (isMask || masks_.contains(x) || (constants_.contains(x) && !bulk_.contains(x))) {
      const Value infinity = builder.literalLike(x, std::numeric_limits<double>::infinity());
      const Value isFinite = builder.map(Kind::Lt, {builder.map(Kind::Abs, x), infinity});
      const Value raised = builder.map(Kind::Max, {x, builder.literalLike(x, -largest_)});
      const Value clamped = builder.map(Kind::Min, {raised, builder.literalLike(x, largest_)});
      x = builder.map(Kind::Select, {isFinite, clamped, x});
    }
    return builder.convert(x, half_);
  }

  DType half_;
  double largest_;
  const std::vector<std::string> &keptNames_;
  Constants constants_;
  llvm::DenseSet<Value> exact_;
  llvm::DenseSet<Value> wide_;
  llvm::DenseSet<Value> bulk_;
  llvm::DenseSet<Value> pooledSquares_;
  /// F32 values made from a literal beyond the half's range.
  llvm::DenseSet<Value> masks_;
  /// The twin under each cast back to f32.
  llvm::DenseMap<Value, Value> halves_;
  /// The casts of f32 values: for ordinary uses, and for use as attention's bias.
  std::array<llvm::DenseMap<Value, Value>, 2> casts_;
};

} // namespace

void lowerPrecision(FuncOp function, const Options &options) {
  if (options.precision != Precision::F16 && options.precision != Precision::BF16)
    return;
  Lowering(options.precision == Precision::F16 ? DType::F16 : DType::BF16, options.keepF32)
      .run(function);
  removeDeadOps(function);
}

} // namespace quadrel::compiler::graph
