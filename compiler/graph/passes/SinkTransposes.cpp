// Moves transposes towards the outputs, so that the one after a convolution meets the one before
// the next and they cancel, and so that pointwise work has the layout of what produced its operand.

#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/passes/PrecisionPlan.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"
#include "compiler/kernel/View.hpp"
#include "lib/support/Overloaded.hpp"

namespace quadrel::compiler::graph {
namespace {

/// Restates a primitive for operands that have not yet been through `permutation`.
bool untranspose(ir::Op &primitive, Dims permutation) {
  const Axes inverse = inverseOf(permutation);
  const bool keepsLastAxis = permutation.back() == std::ssize(permutation) - 1;
  return std::visit(
      Overloaded{[](ir::Map &) { return true; }, [&](ir::Softmax &) { return keepsLastAxis; },
                 [&](ir::Norm &) { return keepsLastAxis; },
                 [&](ir::Slice &op) {
                   op = {permuted(op.starts, inverse), permuted(op.steps, inverse)};
                   return true;
                 },
                 [&](ir::Pad &op) {
                   op = {permuted(op.low, inverse), permuted(op.high, inverse), op.value};
                   return true;
                 },
                 [&](ir::Reduce &op) {
                   op.axes = permuted(permutation, op.axes);
                   std::ranges::sort(op.axes);
                   return true;
                 },
                 [&](auto &op) {
                   if constexpr (requires { op.axis; })
                     op.axis = permutation[op.axis];
                   return requires { op.axis; };
                 }},
      primitive);
}

/// The order in memory of a view's axes, if each has one stride. An axis that does not move stays
/// behind its neighbour.
std::optional<Axes> memoryOrder(const View &view) {
  Axes strides;
  for (int64_t axis = 0; axis < view.rank(); ++axis) {
    const std::optional<int64_t> stride = view.stride(axis);
    if (!stride)
      return std::nullopt;
    const int64_t neighbour = axis == 0 ? std::numeric_limits<int64_t>::max() : strides.back();
    strides.push_back(*stride == 0 ? neighbour : *stride);
  }
  Axes order = identityPermutation(view.rank());
  llvm::stable_sort(order, [&](int64_t a, int64_t b) { return strides[a] > strides[b]; });
  return order;
}

/// Possible where the reshape merges only axes that are neighbours before the transpose too.
Value sinkThroughReshape(Builder &builder, ReshapeOp op) {
  auto transpose = skipBroadcast(op.getInput()).getDefiningOp<TransposeOp>();
  if (!transpose)
    return {};
  const Shape source = permuted(shapeOf(op.getInput()), inverseOf(transpose.getPermutation()));
  const std::optional<View> view = View::contiguous(source)
                                       .transposed(transpose.getPermutation().vec())
                                       .reshaped(shapeOf(op).vec());
  const std::optional<Axes> order = view ? memoryOrder(*view) : std::nullopt;
  if (!order)
    return {};
  const Value stretched = builder.broadcast(transpose.getInput(), source);
  return builder.transpose(builder.reshape(stretched, permuted(shapeOf(op), *order)),
                           inverseOf(*order));
}

/// Possible where the transpose only reorders the rows of a product with one matrix.
Value sinkThroughContract(Builder &builder, ContractOp op) {
  auto transpose = op.getLhs().getDefiningOp<TransposeOp>();
  if (!transpose || rankOf(op.getRhs()) != 2 || transpose.getPermutation().back() != rankOf(op) - 1)
    return {};
  const Dims permutation = transpose.getPermutation();
  const Value product =
      builder.create(ir::Contract{}, {transpose.getInput(), op.getRhs()}, dtypeOf(op.getResult()),
                     permuted(shapeOf(op), inverseOf(permutation)));
  return builder.transpose(product, permutation);
}

/// A transpose and then a reshape that it could not pass, as after a transposed convolution.
TransposeOp shuffleOf(Value value) {
  auto reshape = value.getDefiningOp<ReshapeOp>();
  return reshape ? reshape.getInput().getDefiningOp<TransposeOp>() : TransposeOp();
}

Value unshuffle(Builder &builder, Value x, TransposeOp shuffle) {
  return builder.transpose(builder.reshape(x, shapeOf(shuffle)),
                           inverseOf(shuffle.getPermutation()));
}

/// Possible where the other operands are constants, whose layout costs nothing.
Value sinkShuffle(Builder &builder, Constants &constants, MapOp op, Value leader) {
  TransposeOp shuffle = shuffleOf(leader);
  const auto follows = [&](Value operand) {
    return operand == leader || constants.contains(operand);
  };
  if (!shuffle || !leader.hasOneUse() || !llvm::all_of(op.getInputs(), follows))
    return {};
  SmallVector<Value> operands;
  for (const Value operand : op.getInputs())
    operands.push_back(unshuffle(builder, operand, shuffle));
  const Value result = builder.create(ir::Map{op.getKind()}, operands, dtypeOf(op.getResult()),
                                      shapeOf(shuffle.getInput()));
  return builder.reshape(builder.transpose(result, shuffle.getPermutation()), shapeOf(op));
}

/// A piece whose transpose covers most of a concat, or null.
Value transposedMajorityOf(Operation *concat) {
  std::map<Axes, int64_t> counts;
  for (const Value piece : concat->getOperands()) {
    auto transpose = piece.getDefiningOp<TransposeOp>();
    if (!transpose)
      continue;
    int64_t &count = counts[transpose.getPermutation().vec()];
    count += countOf(piece);
    if (2 * count > countOf(concat->getResult(0)))
      return piece;
  }
  return {};
}

class Sinker {
public:
  explicit Sinker(FuncOp function) {
    if (function->hasAttr(trainingAttribute))
      updates_ = updateValuesOf(function);
  }

  Value visit(Builder &builder, Constants &constants, Operation *op) {
    int64_t depth = 0;
    for (const Value operand : op->getOperands())
      depth = std::max(depth, depthOf(operand));
    Value replacement = isView(op) ? builder.foldView(op) : Value();
    if (!replacement && !(isa<MapOp>(op) && updates_.contains(op->getResult(0))))
      replacement = sink(builder, constants, op);
    // A constant stays at depth 0.
    depths_.try_emplace(replacement ? replacement : op->getResult(0),
                        depth + (depth > 0 && !isView(op) ? 1 : 0));
    return replacement;
  }

private:
  int64_t depthOf(Value value) const { return depths_.lookup_or(value, 1); }

  /// The operand whose layout the op takes: the last to be computed, as the op will fuse with it.
  Value leaderOf(Operation *op) const {
    if (isa<GatherOp, ScatterOp>(op))
      return op->getOperand(0);
    if (const Value piece = isa<ConcatOp>(op) ? transposedMajorityOf(op) : Value())
      return piece;
    const auto priority = [&](Value value) {
      return std::tuple(!llvm::isa_and_present<BroadcastOp, LiteralOp>(value.getDefiningOp()),
                        depthOf(value), bool(value.getDefiningOp<TransposeOp>()));
    };
    return *llvm::max_element(op->getOperands(),
                              [&](Value a, Value b) { return priority(a) < priority(b); });
  }

  Value sink(Builder &builder, Constants &constants, Operation *op) const {
    if (auto reshape = dyn_cast<ReshapeOp>(op))
      return sinkThroughReshape(builder, reshape);
    if (auto contract = dyn_cast<ContractOp>(op))
      return sinkThroughContract(builder, contract);
    auto transpose =
        op->getNumOperands() > 0 ? leaderOf(op).getDefiningOp<TransposeOp>() : TransposeOp();
    if (!transpose)
      return isa<MapOp>(op) ? sinkShuffle(builder, constants, cast<MapOp>(op), leaderOf(op))
                            : Value();
    ir::Op primitive = *primitiveOf(op);
    if (!untranspose(primitive, transpose.getPermutation()))
      return {};
    const Axes inverse = inverseOf(transpose.getPermutation());
    SmallVector<Value> operands;
    for (const Value operand : op->getOperands())
      operands.push_back(builder.transpose(operand, inverse));
    const Value result = op->getResult(0);
    return builder.transpose(
        builder.create(primitive, operands, dtypeOf(result), permuted(shapeOf(result), inverse)),
        transpose.getPermutation());
  }

  /// An optimiser works in the layout of its weights, so that it can update them in place.
  llvm::DenseSet<Value> updates_;
  /// The longest chain of work from an argument.
  llvm::DenseMap<Value, int64_t> depths_;
};

} // namespace

void sinkTransposes(FuncOp function) {
  Sinker sinker(function);
  rewriteInOrder(function, [&](Builder &builder, Constants &constants, Operation *op) {
    return sinker.visit(builder, constants, op);
  });
}

} // namespace quadrel::compiler::graph
