// Moves weights, and the arithmetic on them, into one `graph.prepare`. Views of what it gives stay
// outside, and so does work whose result would be much larger than what it is made from.

#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Rewrite.hpp"

#include <mlir/IR/IRMapping.h>

namespace quadrel::compiler::graph {
namespace {

/// A result of up to this many elements is cheaper to store than to compute in every run.
constexpr int64_t smallResult = int64_t{1} << 16;
/// Preparation expands the broadcasts that it reads, so it takes none larger than this.
constexpr int64_t largeOperand = int64_t{1} << 24;

class Hoister {
public:
  void run(FuncOp function) {
    for (Operation *op : valueOpsOf(function))
      if (const std::optional<int64_t> footprint = footprintOf(op)) {
        footprints_[op->getResult(0)] = *footprint;
        prepared_.push_back(op);
      }
    const SmallVector<Value> stored = storedValues();
    if (stored.empty())
      return;
    auto builder = mlir::OpBuilder::atBlockBegin(&function.front());
    const mlir::Location location = builder.getUnknownLoc();
    auto prepare = PrepareOp::create(builder, location, ValueRange(stored).getTypes());
    builder.createBlock(&prepare.getBody());
    mlir::IRMapping clones;
    for (Operation *op : prepared_)
      builder.clone(*op, clones);
    YieldOp::create(builder, location,
                    llvm::map_to_vector(stored, [&](Value value) { return clones.lookup(value); }));
    for (auto [value, result] : llvm::zip(stored, prepare.getResults()))
      Value(value).replaceAllUsesWith(result);
  }

private:
  /// For an op that can be prepared, how many elements are stored behind its result.
  std::optional<int64_t> footprintOf(Operation *op) const {
    const int64_t count = countOf(op->getResult(0));
    if (op->getNumOperands() == 0)
      return isa<LiteralOp>(op) ? 1 : count;
    int64_t read = 0;
    int64_t largest = 0;
    for (const Value operand : op->getOperands()) {
      if (!footprints_.contains(operand))
        return std::nullopt;
      read += footprints_.lookup(operand);
      largest = std::max(largest, countOf(operand));
    }
    if (isView(op))
      return std::min(count, read);
    if (onlyMeetsWeights(op))
      return count;
    if (count > std::max(smallResult, 2 * read) || largest > std::max(largeOperand, 2 * read))
      return std::nullopt;
    return count;
  }

  /// Whether a gather goes straight into arithmetic with a prepared tensor as large, as scales
  /// that are looked up for each row of a weight do. It is then never stored.
  bool onlyMeetsWeights(Operation *op) const {
    if (!isa<GatherOp>(op) || !op->hasOneUse() || !isa<MapOp>(*op->user_begin()))
      return false;
    const Value result = op->getResult(0);
    const Operation::operand_range operands = op->user_begin()->getOperands();
    return operands.size() == 2 && llvm::any_of(operands, [&](Value operand) {
             return footprints_.lookup(operand) >= countOf(result);
           });
  }

  /// Whether a view is all that is ever read of a larger tensor, such as a table of positions.
  static bool isOnlyPartRead(Operation *view) {
    Value source = view->getOperand(0);
    while (source.hasOneUse() &&
           llvm::isa_and_present<ReshapeOp, TransposeOp>(source.getDefiningOp()))
      source = source.getDefiningOp()->getOperand(0);
    return isa<SliceOp>(view) && source.hasOneUse() && !isView(source.getDefiningOp()) &&
           countOf(view->getResult(0)) < countOf(source);
  }

  /// The prepared tensors that a run reads, directly or through views.
  SmallVector<Value> storedValues() const {
    llvm::DenseSet<Operation *> liveViews;
    SmallVector<Value> stored;
    for (Operation *op : llvm::reverse(prepared_)) {
      const bool isRead = llvm::any_of(op->getUsers(), [&](Operation *user) {
        return user->getNumResults() != 1 || !footprints_.contains(user->getResult(0)) ||
               liveViews.contains(user);
      });
      if (!isRead || isa<LiteralOp>(op))
        continue;
      if (isView(op) && !isOnlyPartRead(op))
        liveViews.insert(op);
      else
        stored.push_back(op->getResult(0));
    }
    std::ranges::reverse(stored);
    return stored;
  }

  std::vector<Operation *> prepared_;
  llvm::DenseMap<Value, int64_t> footprints_;
};

} // namespace

void hoistConstants(FuncOp function) {
  Hoister().run(function);
  removeDeadOps(function);
}

} // namespace quadrel::compiler::graph
