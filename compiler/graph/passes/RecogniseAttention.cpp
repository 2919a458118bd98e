// Finds matmul, scales and masks, softmax, matmul. Reshapes may stand anywhere between the two
// matmuls: they keep the order of the scores, so only the lengths of rows and batches must agree.
//
// Halves may be widened to f32 anywhere before the softmax, and its result narrowed again.
//
// Where only the first n keys count, the softmax stands between two selections, and n becomes the
// attention's lengths:
//
//   valid   = iota < max(n, 1)
//   weights = select(valid, softmax(select(valid, scores, -infinity)), 0)

#include "compiler/graph/passes/AttentionForm.hpp"
#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Access.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"

namespace quadrel::compiler::graph {
namespace {

/// Null if a value on the way is needed elsewhere.
Value skipPrivateReshapes(Value value) {
  while (value.hasOneUse() && value.getDefiningOp<ReshapeOp>())
    value = value.getDefiningOp()->getOperand(0);
  return value.hasOneUse() ? value : Value();
}

/// The pointwise ops from the first matmul to the softmax, as their uses of the scores.
using Path = SmallVector<mlir::OpOperand *>;

ContractOp traceScores(Value scores, Path &path, int depth = 6) {
  scores = skipPrivateReshapes(scores);
  if (!scores)
    return {};
  auto map = scores.getDefiningOp<MapOp>();
  if (!map || depth == 0)
    return scores.getDefiningOp<ContractOp>();
  for (mlir::OpOperand &use : map->getOpOperands()) {
    if (!isScaleOrMask(map, use.getOperandNumber()))
      continue;
    if (ContractOp contract = traceScores(use.get(), path, depth - 1)) {
      path.push_back(&use);
      return contract;
    }
  }
  return {};
}

/// The scores after some of the path: (mask ? scale * q k : fill) + bias, where the mask and the
/// bias may be null.
class Scores {
public:
  Scores(Builder &builder, DType type, Dims shape)
      : builder_(builder), type_(type), shape_(shape.vec()) {}

  void apply(mlir::OpOperand &use) {
    auto op = cast<MapOp>(use.getOwner());
    const unsigned scores = use.getOperandNumber();
    if (op.getKind() == Kind::Convert) {
      fill_ = asFill(fill_, dtypeOf(use.get()));
    } else if (const std::optional<Scaled> scaled = scaledOf(op)) {
      multiply(scaled->factor);
    } else if (op.getKind() == Kind::Add) {
      add(builder_.convert(builder_.reshape(op.getOperand(1 - scores), shape_), type_));
    } else {
      const Value condition = builder_.reshape(op.getOperand(0), shape_);
      hideUnless(scores == 1 ? condition : builder_.map(Kind::Not, condition),
                 *realOf(op.getOperand(3 - scores)));
    }
  }

  /// Appends the bias and the mask to the operands.
  ir::Attention describe(SmallVector<Value> &operands) const {
    llvm::copy_if(std::array{bias_, mask_}, std::back_inserter(operands),
                  [](Value operand) { return operand != nullptr; });
    return {.scale = scale_, .masked = mask_ != nullptr, .fill = asFill(fill_, type_)};
  }

private:
  Value literal(double real) { return builder_.literal(Scalar::ofReal(type_, real), shape_); }
  Value select(Value condition, Value ifTrue, double ifFalse) {
    return builder_.map(Kind::Select, {condition, ifTrue, literal(ifFalse)});
  }

  void multiply(double factor) {
    scale_ *= factor;
    fill_ = Scalar::ofReal(type_, fill_ * factor).real();
    if (bias_)
      bias_ = builder_.map(Kind::Mul, {bias_, literal(factor)});
  }

  void add(Value term) { bias_ = bias_ ? builder_.map(Kind::Add, {bias_, term}) : term; }

  void hideUnless(Value visible, double fill) {
    if (mask_ && fill != fill_) {
      // The op has one fill, so the two move into the bias.
      add(select(mask_, literal(0), fill_));
      bias_ = select(visible, bias_, fill);
      fill_ = 0;
    } else {
      bias_ = bias_ ? select(visible, bias_, 0) : bias_;
      fill_ = fill;
    }
    mask_ = mask_ ? builder_.map(Kind::And, {mask_, visible}) : visible;
  }

  Builder &builder_;
  DType type_;
  Shape shape_;
  double scale_ = 1;
  double fill_ = ir::Attention().fill;
  Value bias_;
  Value mask_;
};

struct Weights {
  SoftmaxOp softmax;
  bool isGuarded = false;
};

/// A softmax, perhaps with its NaNs replaced by zeros.
Weights traceWeights(Value weights) {
  weights = skipPrivateReshapes(weights);
  if (weights && narrows(weights))
    weights = skipPrivateReshapes(weights.getDefiningOp()->getOperand(0));
  MapOp guard = weights ? mapOf(weights, Kind::Select) : MapOp();
  if (!guard)
    return {weights ? weights.getDefiningOp<SoftmaxOp>() : SoftmaxOp()};
  const bool keepsIfTrue = mapOf(guard.getOperand(0), Kind::Eq);
  MapOp test = mapOf(guard.getOperand(0), keepsIfTrue ? Kind::Eq : Kind::Ne);
  const Value kept = guard.getOperand(keepsIfTrue ? 1 : 2);
  if (!test || !test->hasOneUse() || test.getOperand(0) != kept || test.getOperand(1) != kept ||
      realOf(guard.getOperand(keepsIfTrue ? 2 : 1)) != 0.0 || !kept.hasNUses(3))
    return {};
  return {kept.getDefiningOp<SoftmaxOp>(), true};
}

/// The n of a condition that is true for the first n elements of each row, if n is an i32 of one
/// element that is sure to be positive.
Value prefixLengthOf(Value condition) {
  const int64_t keys = shapeOf(condition).back();
  Accesses accesses;
  const Access flags = accesses.of(condition);
  MapOp test = mapOf(flags.base, Kind::Lt);
  const View row = View::contiguous({1, keys}).broadcast({countOf(condition) / keys, keys});
  if (!test || countOf(flags.base) != keys || flags.view.reshaped(row.shape()) != row)
    return {};
  const Access key = accesses.of(test.getOperand(0));
  const Value length = accesses.of(test.getOperand(1)).base;
  MapOp most = mapOf(length, Kind::Max);
  const auto isPositive = [](Value x) { return literalOf(x) && literalOf(x)->integer() > 0; };
  const bool matches = key.base.getDefiningOp<IotaOp>() && key.isWhole() && most &&
                       countOf(length) == 1 && dtypeOf(length) == DType::I32 &&
                       llvm::any_of(most.getOperands(), isPositive);
  return matches ? length : Value();
}

/// `value`, with `fill` in place of each row's elements from `length` on.
struct Prefix {
  Value value;
  Value length;
  Value condition;
};

/// If `rows` is no such selection, it is the value, and the length is null.
Prefix tracePrefix(Value rows, double fill) {
  const Value source = skipPrivateReshapes(rows);
  MapOp select = source ? mapOf(source, Kind::Select) : MapOp();
  if (select && realOf(select.getOperand(2)) == fill && rankOf(source) > 0 &&
      shapeOf(source).back() == shapeOf(rows).back())
    if (const Value length = prefixLengthOf(select.getOperand(0)))
      return {select.getOperand(1), length, select.getOperand(0)};
  return {rows};
}

int64_t batchOf(ContractOp op) { return productOf(shapeOf(op.getRhs()).drop_back(2)); }

/// Any split of the batch is right. The model's own leaves every operand a simple view.
int64_t headsOf(ContractOp scores) {
  const Dims batch = shapeOf(scores.getRhs()).drop_back(2);
  if (batch.size() != 1)
    return batch.empty() ? 1 : productOf(batch.drop_front());
  Value query = scores.getLhs();
  if (const std::optional<Scaled> scaled = scaledOf(query))
    query = scaled->value;
  query = skipReshapes(query);
  if (rankOf(query) == 4 && productOf(shapeOf(query).take_front(2)) == batch.front())
    return shapeOf(query)[1];
  return query.getDefiningOp<TransposeOp>() ? batch.front() : 1;
}

/// Whether it is of that type, or a view of what was widened from it.
bool comesAs(Value x, DType type) {
  peelViews(x);
  return dtypeOf(x) == type || (widenedFrom(x) && dtypeOf(widenedFrom(x)) == type);
}

Value asItCame(Builder &builder, Value x, DType type) {
  if (dtypeOf(x) == type)
    return x;
  const SmallVector<Operation *> views = peelViews(x);
  return builder.replay(views, widenedFrom(x));
}

/// The ops from the first matmul to `weights`, as their uses of the scores. Transposes may stand
/// among them, as long as each row stays whole. Gives that matmul, or null.
ContractOp traceRows(Value weights, Path &path, int depth = 16) {
  Operation *op = weights.getDefiningOp();
  if (op == nullptr || !weights.hasOneUse() || depth == 0)
    return {};
  if (auto scores = dyn_cast<ContractOp>(op))
    return scores;
  auto map = dyn_cast<MapOp>(op);
  auto transpose = dyn_cast<TransposeOp>(op);
  if ((!map && !transpose && !isa<ReshapeOp, SoftmaxOp>(op)) || rankOf(weights) == 0 ||
      rankOf(op->getOperand(0)) == 0 ||
      shapeOf(op->getOperand(0)).back() != shapeOf(weights).back() ||
      (transpose && transpose.getPermutation().back() != rankOf(weights) - 1))
    return {};
  for (mlir::OpOperand &use : op->getOpOperands())
    if (!map || narrows(weights) || isScaleOrMask(map, use.getOperandNumber()))
      if (ContractOp scores = traceRows(use.get(), path, depth - 1)) {
        path.push_back(&use);
        return scores;
      }
  return {};
}

/// Whether the views, which keep rows whole, leave each of that many rows in its own batch.
bool keepsBatches(ArrayRef<Operation *> views, int64_t batches, int64_t rows) {
  const View apart = View::contiguous({batches, 1}).broadcast({batches, rows});
  std::optional<View> view = apart;
  for (Operation *op : views) {
    auto transpose = dyn_cast<TransposeOp>(op);
    if (!transpose)
      continue;
    view = view->reshaped(shapeOf(transpose.getInput()).drop_back().vec());
    if (!view)
      return false;
    view = view->transposed(transpose.getPermutation().drop_back().vec());
  }
  return view->reshaped({batches, rows}) == apart;
}

/// With grouped heads, JAX reorders the rows of the scores between the two matmuls. This reorders
/// the queries instead, and gives the second matmul on weights that no transpose has touched.
Value reorderQueries(Builder &builder, ContractOp mix) {
  Path path;
  ContractOp scores = traceRows(mix.getLhs(), path);
  const auto owners =
      llvm::map_to_vector(path, [](mlir::OpOperand *use) { return use->getOwner(); });
  const SmallVector<Operation *> views = llvm::filter_to_vector(owners, isView);
  const Dims shape = shapeOf(mix.getLhs());
  if (!scores || llvm::none_of(views, llvm::IsaPred<TransposeOp>) ||
      llvm::none_of(owners, llvm::IsaPred<SoftmaxOp>) ||
      shapeOf(scores.getRhs()).drop_back(2) != shapeOf(mix.getRhs()).drop_back(2) ||
      !keepsBatches(views, batchOf(mix), productOf(shape.drop_back()) / batchOf(mix)))
    return {};

  Value x = scores.getLhs();
  for (Operation *view : views) {
    Shape rows = shapeOf(view->getResult(0)).vec();
    rows.back() = shapeOf(x).back();
    auto transpose = dyn_cast<TransposeOp>(view);
    x = transpose ? builder.transpose(x, transpose.getPermutation()) : builder.reshape(x, rows);
  }
  mlir::OpBuilder at(mix);
  x = Builder(at, scores.getLoc())
          .create(ir::Contract{}, {x, scores.getRhs()}, dtypeOf(scores.getResult()), shape);
  ArrayRef<Operation *> later = views;
  for (mlir::OpOperand *use : path) {
    Operation *op = use->getOwner();
    if (isView(op)) {
      later = later.drop_front();
      continue;
    }
    SmallVector<Value> operands;
    for (mlir::OpOperand &other : op->getOpOperands())
      operands.push_back(&other == use ? x : builder.replay(later, other.get()));
    x = Builder(at, op->getLoc())
            .create(*primitiveOf(op), operands, dtypeOf(op->getResult(0)), shape);
  }
  return builder.recreate(mix, {x, mix.getRhs()}, dtypeOf(mix.getResult()));
}

} // namespace

bool isScaleOrMask(MapOp op, unsigned scores) {
  switch (op.getKind()) {
  case Kind::Add:
    return true;
  case Kind::Convert:
    return widenedFrom(op) != nullptr;
  case Kind::Mul:
  case Kind::Div: {
    const std::optional<Scaled> scaled = scaledOf(op);
    // An extreme factor could make a score and its bias overflow apart, but not together.
    return scaled && scaled->value == op.getOperand(scores) && scaled->factor >= 0x1p-16 &&
           scaled->factor <= 0x1p16;
  }
  case Kind::Select:
    return scores > 0 && realOf(op.getOperand(3 - scores)).value_or(0) < 0;
  default:
    return false;
  }
}

bool narrows(Value value) {
  MapOp convert = mapOf(value, Kind::Convert);
  return convert && isHalf(dtypeOf(value)) && isF32(convert.getOperand(0));
}

Value recogniseAttentionAt(Builder &builder, ContractOp mix) {
  if (const Value reordered = reorderQueries(builder, mix))
    return reordered;
  const Prefix weights = tracePrefix(mix.getLhs(), 0);
  auto [softmax, isGuarded] = traceWeights(weights.value);
  if (!softmax)
    return {};
  const Prefix valid = tracePrefix(softmax.getInput(), ir::Attention().fill);
  // With no weights to zero, the selection of scores is one more mask.
  if (weights.length && weights.length != valid.length)
    return {};
  Path path;
  ContractOp scores = traceScores(weights.length ? valid.value : softmax.getInput(), path);
  const int64_t keys = shapeOf(mix.getLhs()).back();
  if (!scores || shapeOf(scores).back() != keys || shapeOf(softmax).back() != keys ||
      batchOf(scores) != batchOf(mix))
    return {};
  const DType type = dtypeOf(mix.getResult());
  if (!comesAs(scores.getLhs(), type) || !comesAs(scores.getRhs(), type))
    return {};
  const int64_t heads = headsOf(scores);
  const int64_t batch = batchOf(scores) / heads;
  const int64_t queries = countOf(scores) / (batch * heads * keys);
  const int64_t depth = shapeOf(scores.getLhs()).back();
  const int64_t width = shapeOf(mix).back();

  SmallVector<Value> inputs{scores.getLhs(), scores.getRhs(), mix.getRhs()};
  for (mlir::OpOperand *use : path)
    llvm::copy_if(use->getOwner()->getOperands(), std::back_inserter(inputs),
                  [&](Value operand) { return operand != use->get(); });
  const auto arrange = [&](Value x, int64_t rows, int64_t columns, Dims order) {
    return builder.transpose(
        builder.reshape(asItCame(builder, x, type), {batch, heads, rows, columns}), order);
  };
  SmallVector<Value> operands{arrange(inputs[0], queries, depth, {0, 2, 1, 3}),
                              arrange(inputs[1], depth, keys, {0, 3, 1, 2}),
                              arrange(inputs[2], keys, width, {0, 2, 1, 3})};
  Scores adjusted(builder, dtypeOf(softmax.getResult()), {batch, heads, queries, keys});
  for (mlir::OpOperand *use : path)
    adjusted.apply(*use);
  ir::Attention attention = adjusted.describe(operands);
  attention.zeroNaNRows = isGuarded;
  if (weights.length) {
    attention.hasLengths = true;
    inputs.append({weights.condition, valid.condition});
    operands.push_back(builder.broadcast(builder.reshape(weights.length, {1}), {batch}));
  }
  builder.absorb(mix, inputs);
  const Value result = builder.create(attention, operands, type, {batch, queries, heads, width});
  return builder.reshape(builder.transpose(result, {0, 2, 1, 3}), shapeOf(mix));
}

void recogniseAttention(FuncOp function) {
  rewriteGreedily(function, [](Builder &builder, Constants &, Operation *op) {
    return isa<ContractOp>(op) ? recogniseAttentionAt(builder, cast<ContractOp>(op)) : Value();
  });
}

} // namespace quadrel::compiler::graph
