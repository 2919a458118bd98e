// Where only some rows of a result are read, such as a classifier's first token or a language
// model's last, the row-wise work before the slice is done on those rows alone.

#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Rewrite.hpp"

namespace quadrel::compiler::graph {
namespace {

/// A slice of one axis, forwards.
struct Rows {
  int64_t axis = 0;
  int64_t start = 0;
  int64_t count = 1;
  int64_t step = 1;

  bool operator==(const Rows &) const = default;
};

std::optional<Rows> rowsReadBy(Operation *user) {
  auto slice = dyn_cast<SliceOp>(user);
  std::optional<Rows> rows;
  for (int64_t axis = 0; slice && axis < rankOf(slice); ++axis) {
    const int64_t count = shapeOf(slice)[axis];
    const int64_t step = count == 1 ? 1 : slice.getSteps()[axis];
    if (count == shapeOf(slice.getInput())[axis] && step == 1)
      continue;
    if (rows || step < 1)
      return std::nullopt;
    rows = {axis, slice.getStarts()[axis], count, step};
  }
  return rows;
}

/// A reshape may leave the axis alone, or merge it with those before it, or split those off.
std::optional<Rows> rowsBefore(ReshapeOp op, Rows rows) {
  const Dims source = shapeOf(op.getInput());
  const int64_t extent = shapeOf(op)[rows.axis];
  const int64_t inner = productOf(shapeOf(op).drop_front(rows.axis + 1));
  for (int64_t axis = 0; axis < std::ssize(source); ++axis) {
    if (source[axis] == 1 || productOf(source.drop_front(axis + 1)) != inner)
      continue;
    if (source[axis] == extent)
      return Rows{axis, rows.start, rows.count, rows.step};
    if (rows.count == 1 && source[axis] % extent == 0)
      return Rows{axis, rows.start, source[axis] / extent, extent};
    if (rows.step == source[axis] && rows.count * rows.step == extent)
      return Rows{axis, rows.start};
  }
  return std::nullopt;
}

/// Whether the op is an anchor that can be narrowed, or leads to one. Pointwise work that is
/// narrowed without its anchor could no longer fuse with it.
bool pays(Operation *op, Rows rows, int depth = 6) {
  if (isa<NormOp, SoftmaxOp, PackedContractOp>(op))
    return rows.axis < rankOf(op->getResult(0)) - 1;
  if (auto contract = dyn_cast<ContractOp>(op))
    return rows.axis >= rankOf(contract.getRhs()) - 2 && rows.axis < rankOf(contract) - 1;
  std::optional<Rows> before = rows;
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    before = rowsBefore(reshape, rows);
  if (!isa<MapOp, ReshapeOp>(op) || !before || depth == 0)
    return false;
  return llvm::any_of(op->getOperands(), [&](Value operand) {
    return operand.getDefiningOp() && !operand.hasNUsesOrMore(3) &&
           (operand.hasOneUse() || llvm::all_of(operand.getUsers(), llvm::IsaPred<MapOp>)) &&
           pays(operand.getDefiningOp(), *before, depth - 1);
  });
}

void narrow(Operation *op, Rows rows) {
  const Value result = op->getResult(0);
  const Dims shape = shapeOf(result.user_begin()->getResult(0));
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    rows = *rowsBefore(reshape, rows);
  mlir::OpBuilder at(op);
  Builder builder(at, op->getLoc());
  SmallVector<Value> operands(op->getOperands());
  const size_t withRows = isa<ContractOp, PackedContractOp>(op) ? 1 : operands.size();
  for (Value &operand : llvm::MutableArrayRef(operands).take_front(withRows))
    operand = builder.sliceAxis(operand, rows.axis, rows.start, rows.count, rows.step);
  const Value narrowed = builder.create(*primitiveOf(op), operands, dtypeOf(result), shape);
  for (Operation *slice : llvm::make_early_inc_range(result.getUsers())) {
    slice->getResult(0).replaceAllUsesWith(narrowed);
    slice->erase();
  }
}

} // namespace

void narrowProducers(FuncOp function) {
  const std::vector<Operation *> ops = valueOpsOf(function);
  for (Operation *op : llvm::reverse(ops)) {
    const std::optional<Rows> rows = op->use_empty() ? std::nullopt : rowsReadBy(*op->user_begin());
    if (rows &&
        llvm::all_of(op->getUsers(), [&](Operation *user) { return rowsReadBy(user) == rows; }) &&
        pays(op, *rows))
      narrow(op, *rows);
    if (op->use_empty())
      op->erase();
  }
}

} // namespace quadrel::compiler::graph
