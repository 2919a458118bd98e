#include "compiler/graph/passes/Magnitudes.hpp"

#include "compiler/graph/support/Match.hpp"
#include "lib/ir/LongLines.hpp"
#include "lib/support/Elements.hpp"

namespace quadrel::compiler::graph {
namespace {

/// Above this an f16 has no fractions left, and an activation of 64 times it overflows.
constexpr double largestOrdinary = 1024;
/// Estimates stop here, and at the reciprocal, so that their products are finite.
constexpr double huge = 1e100;
constexpr Magnitude unbounded{1, huge};

bool isSumPool(Operation *op) {
  return isa<PoolOp>(op) && cast<PoolOp>(op).getCombine() == ir::Combine::Sum;
}

/// The x * x that a pool sums, as in a local response norm, or null.
Value squaresPooledBy(Operation *op) {
  if (!isSumPool(op))
    return {};
  Value terms = op->getOperand(0);
  peelViews(terms);
  MapOp product = mapOf(terms, Kind::Mul);
  return product && product.getOperand(0) == product.getOperand(1) ? terms : Value();
}

bool poolsLargeSums(Operation *op) {
  return isSumPool(op) &&
         (squaresPooledBy(op) || ir::hasManyTaps(std::get<ir::Pool>(*primitiveOf(op)).window));
}

/// Whether the op makes the terms of a sum, which may each be beyond a half. A product that has
/// other users is an activation, which happens to be pooled.
bool makesLargeTerms(MapOp op) {
  return op.getKind() == Kind::Mul
             ? llvm::all_of(op->getUsers(), accumulates)
             : isKind(op, {Kind::Exp, Kind::Pow}) && llvm::any_of(op->getUsers(), accumulates);
}

/// Whether one small element of a constant operand decides a result, as a floor or a divisor does.
/// Beside the others, a small element of a bias or of a table is noise.
bool heedsEachElement(Operation *op) {
  return isa<MapOp>(op) && !isKind(op, {Kind::Add, Kind::Sub});
}

/// Whether the value is a parameter of the function, perhaps with elements chosen or replaced.
bool isFromInput(Value value) {
  while (isView(value.getDefiningOp()) ||
         llvm::isa_and_present<GatherOp, ScatterOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return isa<mlir::BlockArgument>(value) && isa<FuncOp>(value.getParentBlock()->getParentOp());
}

Magnitude magnitudeOf(ArrayRef<double> elements) {
  Magnitude size{huge, 0};
  for (const double element : elements)
    if (element != 0 && std::isfinite(element))
      size = {std::min(size.least, std::abs(element)), std::max(size.most, std::abs(element))};
  return {std::min(size.least, size.most), size.most};
}

Magnitude times(Magnitude a, Magnitude b) { return {a.least * b.least, a.most * b.most}; }

Magnitude power(Magnitude size, double exponent) {
  if (size.most == 0)
    return {};
  const double a = std::pow(size.least, exponent);
  const double b = std::pow(size.most, exponent);
  return {std::min(a, b), std::max(a, b)};
}

/// For a result that may be any of the terms.
Magnitude either(ArrayRef<Magnitude> terms) {
  Magnitude size{huge, 0};
  for (const Magnitude term : terms)
    if (term.most > 0)
      size = {std::min(size.least, term.least), std::max(size.most, term.most)};
  return size;
}

} // namespace

bool accumulates(Operation *op) {
  const auto grows = [](ir::Combine kind) {
    return kind != ir::Combine::Min && kind != ir::Combine::Max;
  };
  return (isa<ReduceOp>(op) && grows(cast<ReduceOp>(op).getCombine())) ||
         (isa<ScanOp>(op) && grows(cast<ScanOp>(op).getCombine())) || poolsLargeSums(op);
}

bool isHeavy(Operation *op) {
  // A matmul of at most four terms moves coordinates.
  return (isa<PackedContractOp, GatherContractOp, ConvolveOp, PoolOp, AttentionOp, WeightGradientOp,
              AttentionGradientOp>(op) &&
          !poolsLargeSums(op)) ||
         (isa<ContractOp>(op) && shapeOf(op->getOperand(0)).back() > 4);
}

Magnitudes::Magnitudes(FuncOp function, DType half, bool readsWeights, bool lowersBf16)
    : half_(half), lowersBf16_(lowersBf16), leastNormal_(half == DType::F16 ? 0x1p-14 : 0x1p-126),
      constants_(readsWeights) {
  function.getBody().walk([&](Operation *op) {
    if (const Value squares = squaresPooledBy(op))
      estimates_[squares] = unbounded;
    // What a loop carries may grow with each trip.
    for (mlir::Region &region : op->getRegions())
      for (const Value carried : region.getArguments())
        estimates_[carried] = unbounded;
  });
  function.getBody().walk([&](Operation *op) { visit(op); });
}

bool Magnitudes::fits(Magnitude size) const {
  return size.most == 0 || (size.least >= leastNormal_ && size.most <= largestOrdinary);
}

bool Magnitudes::escapes(Magnitude size) const {
  return size.least > largestOrdinary || isTiny(size);
}

std::optional<Magnitude> Magnitudes::read(mlir::OpOperand &use) {
  Value base = use.get();
  peelViews(base);
  if (const std::optional<double> real = realOf(base))
    return magnitudeOf(*real);
  // The bulk of a model's weights would take too long to read.
  const bool isProduct =
      isa<ContractOp, PackedContractOp, GatherContractOp, ConvolveOp>(use.getOwner());
  if (countOf(base) > (isProduct ? ir::Weight::smallSize : int64_t{1} << 20))
    return std::nullopt;
  const auto [entry, isNew] = readings_.try_emplace(base);
  if (isNew)
    if (const std::optional<Array> array = constants_.read(base))
      entry->second = magnitudeOf(elementsOf<double>(*array));
  return entry->second;
}

bool Magnitudes::isUnread(mlir::OpOperand &use) { return isConstant(use.get()) && !read(use); }

bool Magnitudes::isOrdinaryConstant(mlir::OpOperand &use) {
  if (!isConstant(use.get()))
    return false;
  const std::optional<Magnitude> size = read(use);
  return size ? size->least >= leastNormal_ : fits(use);
}

Magnitude Magnitudes::of(mlir::OpOperand &use) {
  if (!isConstant(use.get()))
    return estimates_.lookup(use.get());
  Operation *op = use.getOwner();
  if (const std::optional<Magnitude> size = read(use))
    return heedsEachElement(op) ? *size : Magnitude{size->most, size->most};
  // Trained weights are ordinary. A bound, a divisor or a single number may be anything.
  Value base = use.get();
  peelViews(base);
  const bool isTrained = countOf(base) > 1 && (!heedsEachElement(op) || isKind(op, {Kind::Mul}));
  return isTrained ? Magnitude() : unbounded;
}

SmallVector<Magnitude> Magnitudes::termsOf(Operation *op) {
  const bool meetsActivation = llvm::any_of(op->getOpOperands(), [&](mlir::OpOperand &use) {
    return isF32(use.get()) && !isConstant(use.get()) && fits(use);
  });
  SmallVector<Magnitude> terms;
  for (mlir::OpOperand &use : op->getOpOperands()) {
    if (!isF32(use.get()))
      continue;
    Magnitude size = of(use);
    // A mean or a norm's divisor is in scale with the activation that it is applied to.
    if (!isConstant(use.get()) && meetsActivation && !fits(size) && !escapes(size))
      size = {};
    // A channel that is scaled to nearly nothing leaves the others as they are.
    if (isConstant(use.get()) && isKind(op, {Kind::Mul}))
      size.least = std::clamp(1.0, size.least, size.most);
    terms.push_back(size);
  }
  if (auto pad = dyn_cast<PadOp>(op))
    terms.push_back(magnitudeOf(toScalar(pad.getValue(), DType::F32).real()));
  return terms;
}

Magnitude Magnitudes::merge(Operation *op, ArrayRef<Magnitude> terms) {
  Magnitude size{0, 0};
  for (const Magnitude term : terms)
    size = {std::max(size.least, term.least), std::max(size.most, term.most)};
  // A tiny constant is an epsilon or a floor, which matters where the rest is zero.
  for (mlir::OpOperand &use : op->getOpOperands())
    if (isF32(use.get()) && isConstant(use.get()) && of(use).most > 0 &&
        of(use).least < leastNormal_ && size.least <= largestOrdinary)
      size.least = std::min(size.least, of(use).least);
  return isa<PadOp>(op) && isTiny(terms.back()) ? either(terms) : size;
}

Magnitude Magnitudes::estimateMap(MapOp op) {
  const SmallVector<Magnitude> terms = termsOf(op);
  const DType from = dtypeOf(op.getOperand(0));
  switch (op.getKind()) {
  case Kind::Convert:
    if (from == DType::F32)
      return terms[0];
    if (from == DType::BF16 && lowersBf16_ && isFromInput(op.getOperand(0)))
      return {};
    return sizeOf(from) > 1 && from != half_ ? unbounded : Magnitude();
  case Kind::Bitcast:
    return unbounded;
  case Kind::Barrier:
  case Kind::Neg:
  case Kind::Abs:
  case Kind::Relu:
  case Kind::Floor:
  case Kind::Ceil:
  case Kind::Round:
  case Kind::Gelu:
  case Kind::GeluTanh:
    return terms[0];
  case Kind::Add:
  case Kind::Sub:
  case Kind::Select:
    return merge(op, terms);
  case Kind::Min:
  case Kind::Max:
  case Kind::Rem:
    return either(terms);
  case Kind::Mul:
    return times(terms[0], terms[1]);
  case Kind::Div:
    return times(terms[0], power(terms[1], -1));
  case Kind::Sqrt:
  case Kind::Rsqrt:
  case Kind::Pow: {
    const double root = op.getKind() == Kind::Sqrt ? 0.5 : -0.5;
    const Magnitude size =
        power(terms[0], op.getKind() == Kind::Pow ? realOf(op.getOperand(1)).value_or(1) : root);
    // The root of an epsilon may fit, but then what is divided by it may not.
    return fits(size) && !fits(terms[0]) && !escapes(terms[0]) ? unbounded : size;
  }
  default:
    return fits(terms[0]) ? Magnitude() : unbounded;
  }
}

Magnitude Magnitudes::estimate(Operation *op) {
  if (isa<SoftmaxOp, NormOp>(op))
    return {};
  if (auto map = dyn_cast<MapOp>(op)) {
    const Magnitude size = estimateMap(map);
    return makesLargeTerms(map) ? Magnitude{size.least, huge} : size;
  }
  const SmallVector<Magnitude> terms = termsOf(op);
  if (accumulates(op))
    return {terms[0].least, huge};
  const Magnitude size = isa<ContractOp, GatherContractOp, ConvolveOp>(op)
                             ? times(terms[0], terms[1])
                         : isa<PackedContractOp>(op) ? terms[0]
                         : attentionOf(op)           ? terms[2]
                                                     : merge(op, terms);
  return isHeavy(op) && !escapes(size) ? Magnitude() : size;
}

void Magnitudes::visit(Operation *op) {
  for (const mlir::OpResult result : op->getResults()) {
    if (!isF32(result) || isConstant(result))
      continue;
    SmallVector<Magnitude> yielded;
    for (mlir::Region &region : op->getRegions())
      yielded.push_back(of(region.front().getTerminator()->getOpOperand(result.getResultNumber())));
    const Magnitude size = yielded.empty() ? estimate(op) : either(yielded);
    if (size.most > 0)
      estimates_.try_emplace(result, Magnitude{std::clamp(size.least, 1 / huge, huge),
                                               std::clamp(size.most, 1 / huge, huge)});
  }
}

bool Magnitudes::needsF32(Operation *op) {
  const auto isBeyond = [&](Magnitude size) { return isHeavy(op) ? escapes(size) : !fits(size); };
  const Magnitude result = estimates_.lookup(op->getResult(0));
  return isBeyond(result) || llvm::any_of(op->getOpOperands(), [&](mlir::OpOperand &use) {
           // Such as a branch of a residual network, after a scale that has learnt to mute it.
           const bool isLostInSum =
               isKind(op, {Kind::Add, Kind::Sub}) && !isConstant(use.get()) && isTiny(of(use));
           const bool isBias = attentionOf(op) && use.getOperandNumber() > 2;
           return isF32(use.get()) && !isLostInSum && !isBias && isBeyond(of(use));
         });
}

} // namespace quadrel::compiler::graph
