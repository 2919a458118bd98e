// Finds an attention whose gradient a framework has spelled out. With P the weights and g the
// cotangent of the result, that is four more matmuls, any of which may be transposed but the first:
//
//   dP = g vᵀ     dv = Pᵀ g     dq = dS k     dk = dSᵀ q
//
// where dS follows from dP through the softmax. As an op and its gradient, the attention stores no
// scores.

#include "compiler/graph/passes/AttentionForm.hpp"
#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/passes/SoftmaxGradient.hpp"
#include "compiler/graph/support/Access.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"
#include "lib/ir/gradients/GradientOps.hpp"

namespace quadrel::compiler::graph {
namespace {

/// The uses of the scores, from the first matmul to the weights.
using Path = SmallVector<mlir::OpOperand *>;

ContractOp traceScores(Value value, Path &path, bool isPastSoftmax = false, int depth = 12) {
  Operation *op = value.getDefiningOp();
  if (op == nullptr || depth == 0)
    return {};
  if (auto scores = dyn_cast<ContractOp>(op))
    return isPastSoftmax ? scores : ContractOp();
  auto map = dyn_cast<MapOp>(op);
  for (mlir::OpOperand &use : op->getOpOperands())
    if (isa<ReshapeOp>(op) || (isPastSoftmax ? map && isScaleOrMask(map, use.getOperandNumber())
                                             : isa<SoftmaxOp>(op) || narrows(value)))
      if (ContractOp scores =
              traceScores(use.get(), path, isPastSoftmax || isa<SoftmaxOp>(op), depth - 1)) {
        path.push_back(&use);
        return scores;
      }
  return {};
}

/// A batch of matrices, as [batch, rows, columns].
using Matrix = Access;

Matrix transposed(const Matrix &x) { return {x.base, x.view.transposed({0, 2, 1})}; }

/// A matmul that gives `other` times some known matrix, or the transpose of that.
struct Product {
  ContractOp op;
  Matrix other;
  bool isTransposed = false;
};

class Products {
public:
  std::optional<std::pair<Matrix, Matrix>> factorsOf(ContractOp op) {
    const Dims right = shapeOf(op.getRhs());
    const int64_t batch = productOf(right.drop_back(2));
    const int64_t depth = shapeOf(op.getLhs()).back();
    const Access a = accesses_.of(op.getLhs());
    const Access b = accesses_.of(op.getRhs());
    const auto first = a.view.reshaped({batch, countOf(op.getLhs()) / batch / depth, depth});
    const auto second = b.view.reshaped({batch, depth, right.back()});
    if (!first || !second)
      return std::nullopt;
    return std::pair(Matrix{a.base, *first}, Matrix{b.base, *second});
  }

  /// The one matmul of anything by `x`, if there is exactly one.
  std::optional<Product> by(const Matrix &x) {
    SmallVector<Product, 2> found;
    for (SmallVector<Value> pending{x.base}; !pending.empty();)
      for (Operation *user : pending.pop_back_val().getUsers()) {
        if (isView(user))
          pending.push_back(user->getResult(0));
        auto op = dyn_cast<ContractOp>(user);
        const auto factors = op ? factorsOf(op) : std::nullopt;
        if (factors && factors->second == x)
          found.push_back({op, factors->first});
        else if (factors && factors->first == transposed(x))
          found.push_back({op, transposed(factors->second), true});
      }
    return found.size() == 1 ? std::optional(found.front()) : std::nullopt;
  }

private:
  Accesses accesses_;
};

struct Gradient {
  /// Those that give the cotangents of q, k and v.
  std::array<Product, 3> products;
  /// g, as [batch..., queries..., width].
  Value cotangent;
};

std::optional<Gradient> findGradient(ContractOp scores, const Path &path, ContractOp mix) {
  Products products;
  const auto first = products.factorsOf(scores);
  const auto second = products.factorsOf(mix);
  if (!first || !second)
    return std::nullopt;
  std::optional<Product> ofQueries = products.by(transposed(first->second));
  std::optional<Product> ofKeys = products.by(first->first);
  std::optional<Product> ofValues = products.by(second->first);
  std::optional<Product> ofWeights = products.by(transposed(second->second));
  if (!ofQueries || !ofKeys || !ofValues || !ofWeights || ofWeights->isTransposed ||
      ofQueries->other != transposed(ofKeys->other) || !ofQueries->other.isWhole() ||
      ofWeights->other != transposed(ofValues->other) ||
      ofQueries->other.view.shape() != second->first.view.shape())
    return std::nullopt;
  SoftmaxValues values{scores, mix.getLhs(), {}, ofWeights->op, ofQueries->other.base};
  for (mlir::OpOperand *use : path)
    llvm::copy_if(use->getOwner()->getOperands(), std::back_inserter(values.adjustments),
                  [&](Value operand) { return operand != use->get(); });
  if (!isSoftmaxGradient(values))
    return std::nullopt;
  // gᵀ P is the transpose of v's cotangent.
  ofValues->isTransposed = !ofValues->isTransposed;
  return Gradient{{*ofQueries, *ofKeys, *ofValues}, ofWeights->op.getLhs()};
}

/// Recognises a copy of the attention that nothing else reads.
Value buildForward(ContractOp scores, const Path &path, ContractOp mix) {
  mlir::OpBuilder at(mix);
  Value copy = at.clone(*scores)->getResult(0);
  Path uses = path;
  uses.push_back(&mix->getOpOperand(0));
  for (mlir::OpOperand *use : uses) {
    Operation *op = at.clone(*use->getOwner());
    op->setOperand(use->getOperandNumber(), copy);
    copy = op->getResult(0);
  }
  Builder builder(at, mix.getLoc());
  return recogniseAttentionAt(builder, copy.getDefiningOp<ContractOp>());
}

void recognise(ContractOp mix, const BackEndTraits &traits) {
  Path path;
  ContractOp scores = traceScores(mix.getLhs(), path);
  std::optional<Gradient> gradient = scores ? findGradient(scores, path, mix) : std::nullopt;
  if (!gradient)
    return;
  Operation *earliest = gradient->products[0].op;
  for (Product &product : gradient->products) {
    if (product.op->getBlock() != mix->getBlock() || !mix->isBeforeInBlock(product.op))
      return;
    earliest = product.op->isBeforeInBlock(earliest) ? product.op.getOperation() : earliest;
  }
  const Value forward = buildForward(scores, path, mix);
  if (!forward)
    return;
  Value result = forward;
  peelViews(result);
  Operation *attention = result.getDefiningOp();
  const ir::AttentionGradient primitive{std::get<ir::Attention>(*primitiveOf(attention))};
  SmallVector<Value> operands(attention->getOperands());
  operands.push_back(result);
  std::vector<TensorType> types;
  for (const Value operand : operands)
    types.push_back(typeOf(operand));
  types.push_back(typeOf(result));
  if (dtypeOf(gradient->cotangent) != dtypeOf(result) ||
      (traits.takesComposite && !traits.takesComposite(primitive, types)))
    return;

  mlir::OpBuilder at(earliest);
  Builder builder(at, earliest->getLoc());
  Value g = gradient->cotangent;
  const SmallVector<Operation *> views = peelViews(g);
  const Dims heads = shapeOf(result);
  g = builder.reshape(builder.replay(views, g), {heads[0], heads[2], heads[1], heads[3]});
  operands.push_back(builder.transpose(g, {0, 2, 1, 3}));
  const Shape shape = ir::attentionGradientShape(types[0].shape, types[1].shape, types[2].shape);
  const Value all = builder.create(primitive, operands, dtypeOf(result), shape);
  for (int64_t i = 0, start = 0; i < 3; ++i) {
    auto &[op, other, isTransposed] = gradient->products[i];
    const int64_t count = types[i].size() / (shape[0] * shape[1]);
    Value part = builder.reshape(builder.sliceAxis(all, 2, start, count), types[i].shape);
    part = builder.transpose(part, isTransposed ? Axes{0, 2, 3, 1} : Axes{0, 2, 1, 3});
    op.replaceAllUsesWith(
        builder.convert(builder.reshape(part, shapeOf(op)), dtypeOf(op.getResult())));
    start += count;
  }
  mix.replaceAllUsesWith(forward);
}

/// A backward pass that makes the weights again may have no use for the result, and so lack the
/// matmul P v. If `ofValues` gives dv, this builds that matmul, which nothing reads.
ContractOp restoreMix(ContractOp ofValues) {
  Products products;
  const auto factors = products.factorsOf(ofValues);
  if (!factors)
    return {};
  const auto &[left, right] = *factors;
  for (const auto &[weights, g] :
       {std::pair(transposed(left), right), std::pair(right, transposed(left))}) {
    Path path;
    if (!weights.isWhole() || !traceScores(weights.base, path))
      continue;
    std::optional<Product> ofWeights = products.by(transposed(g));
    if (!ofWeights || !ofWeights->isTransposed ||
        countOf(ofWeights->op.getResult()) != countOf(weights.base) ||
        ofWeights->op->getBlock() != ofValues->getBlock())
      continue;
    Value v = ofWeights->op.getRhs();
    const SmallVector<Operation *> views = peelViews(v);
    if (Operation *maker = v.getDefiningOp();
        maker && maker->getBlock() == ofValues->getBlock() && !maker->isBeforeInBlock(ofValues))
      continue;
    mlir::OpBuilder at(ofValues);
    Builder builder(at, ofValues.getLoc());
    v = builder.replay(views, v);
    Axes order = identityPermutation(rankOf(v));
    std::swap(order.back(), order.end()[-2]);
    return builder
        .create(
            ir::Contract{},
            {builder.reshape(weights.base, shapeOf(ofWeights->op)), builder.transpose(v, order)},
            dtypeOf(v), shapeOf(ofWeights->op.getLhs()))
        .getDefiningOp<ContractOp>();
  }
  return {};
}

} // namespace

void recogniseAttentionGradients(FuncOp function, const BackEndTraits &traits) {
  for (Operation *op : valueOpsOf(function))
    if (auto product = dyn_cast<ContractOp>(op); product && !product->use_empty()) {
      recognise(product, traits);
      if (const ContractOp mix = product->use_empty() ? ContractOp() : restoreMix(product))
        recognise(mix, traits);
    }
  removeDeadOps(function);
}

} // namespace quadrel::compiler::graph
