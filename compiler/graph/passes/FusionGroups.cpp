// One walk over the block, in which each pointwise op joins the group of one of its producers.
//
// Groups are kept in an order in which they can run, which rules out cycles with no search. A group
// that nothing has read yet is "open": it moves to the end, so it may take any op. A closed one
// keeps its place, and takes only ops whose other operands come from earlier groups.

#include "compiler/graph/passes/FusionGroups.hpp"

#include "compiler/graph/support/Access.hpp"
#include "compiler/graph/support/Match.hpp"

#include <mlir/Transforms/RegionUtils.h>

namespace quadrel::compiler::graph {
namespace {

constexpr size_t maxInstructions = 64;
constexpr size_t maxExtras = 12;

struct Group {
  /// Empty once it has been merged into another.
  SmallVector<Operation *> ops;
  Shape shape;
  /// What the pointwise ops read from outside, in the group's shape.
  std::vector<Access> extras;
  /// The ops and their literals.
  size_t instructions = 1;
  int64_t time = 0;
  bool isOpen = true;

  bool isAnchored() const { return isAnchor(ops.front()); }
  bool isLoosePointwise() const { return isOpen && isPointwise(ops.front()); }
};

class Grouper {
public:
  explicit Grouper(mlir::Block &block) : block_(block) {}

  std::vector<FusionGroup> run() {
    for (Operation &op : block_)
      if (isStep(op) || &op == block_.getTerminator())
        for (const Access &access : accessesOf(&op))
          if (!isPointwise(&op) || !access.isWhole())
            stored_.insert(access.base);
    for (Operation &op : block_)
      if (isStep(op))
        add(&op);
    return finish();
  }

private:
  static bool isStep(Operation &op) {
    return isPointwise(&op) || isAnchor(&op) || op.getNumRegions() > 0;
  }

  SmallVector<Access, 3> accessesOf(Operation *op) {
    SmallVector<Access, 3> accesses;
    for (const Value value : valuesReadBy(op))
      if (!value.getDefiningOp<LiteralOp>())
        accesses.push_back(accesses_.of(value));
    return accesses;
  }

  Group *producerOf(const Access &access) const {
    return groupOf_.lookup(access.base.getDefiningOp());
  }

  void add(Operation *op) {
    const SmallVector<Access, 3> accesses = accessesOf(op);
    Group *group = groupOf_[op] = &groups_.emplace_back(Group{.ops = {op}, .time = ++now_});
    if (op->getNumRegions() == 0)
      group->shape = shapeOf(op->getResult(0)).vec();
    if (isPointwise(op)) {
      group->extras.assign(accesses.begin(), accesses.end());
      group->instructions += op->getNumOperands() - accesses.size();
      if (!widensForLaterWork(op, accesses))
        group = joinProducer(*group);
    }
    for (const Access &access : accesses)
      if (Group *producer = producerOf(access); producer && producer != group)
        producer->isOpen = false;
    closeReadersOfOldValues(op, accesses);
  }

  /// Whether the op widens a tensor that is stored anyway, for pointwise work that must wait for a
  /// reduction of that tensor, as a dynamic quantiser does. It then joins that work.
  bool widensForLaterWork(Operation *op, ArrayRef<Access> accesses) {
    const Value wide = op->getResult(0);
    if (!isKind(op, {Kind::Convert}) || accesses.empty() || !isHalf(dtypeOf(op->getOperand(0))) ||
        !stored_.contains(accesses[0].base))
      return false;
    mlir::OpOperand *use = soleUse(wide);
    if (use == nullptr || !isKind(use->getOwner(), {Kind::Div}) || use->getOperandNumber() != 0)
      return false;
    const Value divisor = accesses_.of(use->getOwner()->getOperand(1)).base;
    auto scale = divisor.getDefiningOp<MapOp>();
    return scale && countOf(divisor) == 1 && scale->getBlock() == &block_ &&
           op->isBeforeInBlock(scale);
  }

  /// A group that reads a tensor before a scatter updates it must not move behind the scatter, or
  /// the update could not be done in place.
  void closeReadersOfOldValues(Operation *op, ArrayRef<Access> accesses) {
    const bool scatters =
        op->walk([](ScatterOp) { return mlir::WalkResult::interrupt(); }).wasInterrupted();
    for (const Access &access : accesses) {
      SmallVector<Operation *, 2> &readers = readers_[access.base];
      if (scatters)
        for (Operation *reader : std::exchange(readers, {}))
          groupOf_[reader]->isOpen = false;
      readers.push_back(op);
    }
  }

  /// A matmul or a convolution keeps to one result, which is what library kernels can give. A
  /// scatter takes nothing, so that it need write only the elements that it updates, and nor does
  /// attention's gradient, whose parts are written apart.
  bool mayExtend(const Group &producer, const Access &access) const {
    Operation *first = producer.ops.front();
    if (isa<ContractOp, PackedContractOp, GatherContractOp, ConvolveOp, WeightGradientOp>(first))
      return producer.isOpen && !stored_.contains(access.base);
    return first->getNumRegions() == 0 && !isa<ScatterOp, AttentionGradientOp>(first);
  }

  /// Returns the group in which the op of `single` ends.
  Group *joinProducer(Group &single) {
    SmallVector<Group *> candidates;
    for (const Access &access : single.extras)
      if (Group *producer = producerOf(access); producer && access.isWhole() &&
                                                mayExtend(*producer, access) &&
                                                !llvm::is_contained(candidates, producer))
        candidates.push_back(producer);
    llvm::sort(candidates, [](const Group *a, const Group *b) {
      return std::tuple(a->isAnchored(), a->isOpen, a->time) >
             std::tuple(b->isAnchored(), b->isOpen, b->time);
    });
    for (Group *target : candidates) {
      SmallVector<Group *> joining = llvm::filter_to_vector(candidates, [&](const Group *other) {
        return other != target && other->isLoosePointwise();
      });
      joining.push_back(&single);
      if (merge(*target, joining) || (joining.size() > 1 && merge(*target, &single)))
        return target;
    }
    return &single;
  }

  bool merge(Group &target, ArrayRef<Group *> joining) {
    std::vector<Access> added;
    size_t instructions = target.instructions;
    for (const Group *group : joining) {
      instructions += group->instructions;
      for (const Access &extra : group->extras) {
        const Group *producer = producerOf(extra);
        if (producer == &target || llvm::is_contained(joining, producer)) {
          if (!extra.isWhole())
            return false;
          continue;
        }
        std::optional<View> view = extra.view.reshaped(target.shape);
        if (!view || (!target.isOpen && producer && producer->time > target.time))
          return false;
        Access access{extra.base, std::move(*view)};
        if (!llvm::is_contained(target.extras, access) && !llvm::is_contained(added, access))
          added.push_back(std::move(access));
      }
    }
    const size_t extras = target.extras.size() + added.size();
    if (extras > maxExtras || instructions + extras > maxInstructions)
      return false;
    llvm::append_range(target.extras, added);
    target.instructions = instructions;
    target.time = target.isOpen ? now_ : target.time;
    for (Group *group : joining) {
      for (Operation *op : group->ops)
        groupOf_[op] = &target;
      target.ops.append(group->ops);
      *group = {};
    }
    return true;
  }

  std::vector<FusionGroup> finish() {
    std::vector<Group *> order;
    for (Group &group : groups_) {
      if (!group.ops.empty())
        order.push_back(&group);
      for (const Access &extra : group.extras)
        stored_.insert(extra.base);
    }
    llvm::sort(order, [](const Group *a, const Group *b) { return a->time < b->time; });
    std::vector<FusionGroup> groups;
    for (Group *group : order) {
      FusionGroup &found = groups.emplace_back(FusionGroup{group->ops, group->shape});
      for (Operation *op : found.ops)
        llvm::copy_if(op->getResults(), std::back_inserter(found.results),
                      [&](Value result) { return stored_.contains(result); });
    }
    return groups;
  }

  mlir::Block &block_;
  Accesses accesses_;
  std::deque<Group> groups_;
  llvm::DenseMap<Operation *, Group *> groupOf_;
  /// The ops that have read each tensor since the last scatter that did.
  llvm::DenseMap<Value, SmallVector<Operation *, 2>> readers_;
  /// Values that are known to need a buffer.
  llvm::DenseSet<Value> stored_;
  int64_t now_ = 0;
};

} // namespace

std::vector<FusionGroup> findFusionGroups(mlir::Block &block) { return Grouper(block).run(); }

SmallVector<Value> valuesReadBy(Operation *op) {
  SmallVector<Value> values(op->getOperands());
  mlir::visitUsedValuesDefinedAbove(op->getRegions(),
                                    [&](mlir::OpOperand *use) { values.push_back(use->get()); });
  return values;
}

} // namespace quadrel::compiler::graph
