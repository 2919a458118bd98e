// Pointwise work that has no producer to fuse with would be a kernel of its own. If it reads its
// operands through the views that follow it, it can fuse with its consumer instead, or at least do
// less work, or write the layout that a convolution wants.

#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Access.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"

namespace quadrel::compiler::graph {
namespace {

constexpr size_t maxTree = 8;
constexpr size_t maxRepeated = 4;

bool isCheap(MapOp op) {
  constexpr std::array cheap{Kind::Convert, Kind::Neg, Kind::Not, Kind::Add,   Kind::Sub,
                             Kind::Mul,     Kind::And, Kind::Or,  Kind::Select};
  return isComparison(op.getKind()) || llvm::is_contained(cheap, op.getKind());
}

/// Whether a scatter or a loop takes the tensor under `value`, and so may overwrite it. Work
/// on such a tensor must not be put off.
bool mayBeOverwritten(Value value) {
  peelViews(value);
  for (SmallVector<Value> pending{value}; !pending.empty();)
    for (mlir::OpOperand &use : pending.pop_back_val().getUses()) {
      Operation *user = use.getOwner();
      if (isa<WhileOp>(user) || (isa<ScatterOp>(user) && use.getOperandNumber() == 0))
        return true;
      if (isa<ReshapeOp>(user))
        pending.push_back(user->getResult(0));
    }
  return false;
}

class Raiser {
public:
  /// `view` must be the last of its chain.
  Value raise(Builder &builder, Operation *view) {
    SmallVector<Operation *> views;
    Value source = view->getResult(0);
    do {
      views.push_back(source.getDefiningOp());
      source = views.back()->getOperand(0);
    } while (source.hasOneUse() && isView(source.getDefiningOp()) && views.size() < maxTree);
    std::ranges::reverse(views);
    auto root = source.getDefiningOp<MapOp>();
    SmallVector<MapOp> tree;
    if (!root || !source.hasOneUse() || root->getBlock() != view->getBlock() ||
        llvm::all_of(views, llvm::IsaPred<ReshapeOp>) || constants_.contains(source) ||
        !collect(root, tree) || !pays(tree, views))
      return {};
    mlir::OpBuilder at(view);
    llvm::DenseMap<Value, Value> raised;
    Accesses accesses;
    int copies = 0;
    for (MapOp op : tree) {
      SmallVector<Value> operands;
      for (const Value input : op.getInputs()) {
        const bool isLeaf = !raised.contains(input);
        operands.push_back(isLeaf ? builder.replay(views, input) : raised[input]);
        if (isLeaf && isView(accesses.of(operands.back()).base.getDefiningOp()))
          ++copies;
      }
      raised[op] = Builder(at, op.getLoc())
                       .create(ir::Map{op.getKind()}, operands, dtypeOf(op.getResult()),
                               shapeOf(operands.front()));
    }
    // An operand that no strided view expresses is copied. Two copies outweigh the kernel saved.
    return copies > 1 ? Value() : raised[source];
  }

  /// Each pointwise user of a cast that has no producer to fuse with casts for itself.
  void repeatCast(MapOp cast) {
    const auto fusesWith = [&](Operation *user) {
      return isa<MapOp>(user) && user->getBlock() == cast->getBlock();
    };
    if (fusesWithProducer(cast.getOperand(0), cast) || constants_.contains(cast) ||
        mayBeOverwritten(cast.getOperand(0)) || !llvm::all_of(cast->getUsers(), fusesWith))
      return;
    for (mlir::OpOperand &use : llvm::make_early_inc_range(llvm::drop_begin(cast->getUses())))
      use.set(mlir::OpBuilder(use.getOwner()).clone(*cast)->getResult(0));
  }

private:
  bool fusesWithProducer(Value operand, Operation *user) {
    Operation *producer = skipReshapes(operand).getDefiningOp();
    return (isAnchor(producer) || isPointwise(producer)) && !isa<ScatterOp>(producer) &&
           producer->getBlock() == user->getBlock() && !constants_.contains(operand);
  }

  /// Lists the maps that serve `root` alone, producers first. Fails if one has a producer to fuse
  /// with.
  bool collect(MapOp root, SmallVector<MapOp> &tree, size_t depth = 1) {
    for (const Value input : root.getInputs()) {
      if (!constants_.contains(input) && mayBeOverwritten(input))
        return false;
      if (!fusesWithProducer(input, root))
        continue;
      auto inner = input.getDefiningOp<MapOp>();
      if (!inner || !input.hasOneUse() || depth == maxTree || !collect(inner, tree, depth + 1))
        return false;
    }
    tree.push_back(root);
    return tree.size() <= maxTree;
  }

  static bool pays(ArrayRef<MapOp> tree, ArrayRef<Operation *> views) {
    const Value result = views.back()->getResult(0);
    if (llvm::any_of(views, llvm::IsaPred<BroadcastOp>))
      return result.hasOneUse() && isa<MapOp>(*result.user_begin()) && tree.size() <= maxRepeated &&
             llvm::all_of(tree, isCheap);
    return countOf(result) < countOf(views.front()->getOperand(0)) ||
           llvm::any_of(result.getUsers(), llvm::IsaPred<MapOp, ConvolveOp, PoolOp>);
  }

  Constants constants_;
};

} // namespace

void raiseViews(FuncOp function) {
  Raiser raiser;
  for (Operation *op : valueOpsOf(function)) {
    if (!isView(op) || (op->hasOneUse() && isView(*op->user_begin())))
      continue;
    mlir::OpBuilder at(op);
    Builder builder(at, op->getLoc());
    if (const Value raised = raiser.raise(builder, op))
      op->getResult(0).replaceAllUsesWith(raised);
  }
  removeDeadOps(function);
  Raiser fresh;
  for (Operation *op : valueOpsOf(function))
    if (MapOp cast = mapOf(op->getResult(0), Kind::Convert))
      fresh.repeatCast(cast);
}

} // namespace quadrel::compiler::graph
