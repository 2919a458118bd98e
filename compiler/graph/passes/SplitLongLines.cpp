#include "compiler/graph/Import.hpp"
#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"
#include "lib/ir/LongLines.hpp"

namespace quadrel::compiler::graph {
namespace {

/// How far along `axis` the result is read.
int64_t extentRead(Operation *op, int64_t axis) {
  int64_t extent = 1;
  for (Operation *user : op->getUsers()) {
    if (!isa<SliceOp>(user))
      return typeOf(op->getResult(0)).shape[axis];
    const auto slice = std::get<ir::Slice>(*primitiveOf(user));
    const int64_t reach = (typeOf(user->getResult(0)).shape[axis] - 1) * slice.steps[axis];
    extent = std::max(extent, slice.starts[axis] + std::max<int64_t>(reach, 0) + 1);
  }
  return extent;
}

using Operands = std::vector<ir::Value>;

void rebuild(Operation *op, const std::function<ir::Value(const Operands &)> &build) {
  ir::Function steps;
  Operands operands;
  for (const Value operand : op->getOperands())
    operands.push_back(steps.addParameter(typeOf(operand)));
  steps.addOutput(build(operands));
  mlir::OpBuilder builder(op);
  op->getResult(0).replaceAllUsesWith(
      importNodes(builder, op->getLoc(), steps, op->getOperands()).front());
  op->erase();
}

void splitIfLong(Operation *op, int64_t longest) {
  const ir::Op primitive = *primitiveOf(op);
  const TensorType last = typeOf(op->getOperands().back());
  const auto isLong = [&](const auto *form) {
    return form != nullptr && last.shape[form->axis] > longest;
  };
  const auto isWide = [&](const auto *form) {
    return form != nullptr && ir::isTooWide(form->window, longest);
  };
  if (last.size() == 0 || typeOf(op->getResult(0)).size() == 0)
    return;
  if (const auto *search = std::get_if<ir::ArgReduce>(&primitive); isLong(search))
    rebuild(op, [&](const Operands &in) { return inShortLines(*search, in[0]); });
  else if (const auto *scan = std::get_if<ir::Scan>(&primitive); isLong(scan))
    rebuild(op, [&](const Operands &in) { return inShortLines(*scan, in[0], longest); });
  else if (const auto *sort = std::get_if<ir::Sort>(&primitive); isLong(sort))
    rebuild(op, [&](const Operands &in) {
      return inShortLines(*sort, in[0], extentRead(op, sort->axis), longest);
    });
  else if (const auto *scatter = std::get_if<ir::Scatter>(&primitive); isLong(scatter))
    rebuild(op, [&](const Operands &in) {
      return inShortLines(*scatter, in[0], in[1], in[2], longest);
    });
  else if (const auto *convolve = std::get_if<ir::Convolve>(&primitive); isWide(convolve))
    rebuild(op, [&](const Operands &in) { return inShortLines(*convolve, in[0], in[1], longest); });
  else if (const auto *pool = std::get_if<ir::Pool>(&primitive); isWide(pool))
    rebuild(op, [&](const Operands &in) { return inShortLines(*pool, in[0], longest); });
}

} // namespace

void splitLongLines(FuncOp function, const BackEndTraits &traits) {
  const int64_t longest = std::max(traits.longestLine, ir::leastLongestLine);
  for (Operation *op : valueOpsOf(function))
    if (isa<ArgReduceOp, ScanOp, SortOp, ScatterOp, ConvolveOp, PoolOp>(op))
      splitIfLong(op, longest);
}

} // namespace quadrel::compiler::graph
