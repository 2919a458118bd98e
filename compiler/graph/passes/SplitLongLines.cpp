#include "compiler/graph/Import.hpp"
#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"
#include "lib/ir/LongLines.hpp"
#include "lib/ir/Math.hpp"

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

void rebuild(Operation *op, BuildValue build) {
  op->getResult(0).replaceAllUsesWith(importBefore(op, op->getOperands(), build));
  op->erase();
}

/// Whether the value is a parameter or what control flow carries, perhaps after scatters into it.
bool isState(Value value) {
  while (llvm::isa_and_present<ReshapeOp, ScatterOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return !value.getDefiningOp() || value.getDefiningOp()->getNumRegions() > 0;
}

/// A sum or a product of halves, in pieces that leave the data in its own type. The updates of each
/// element are combined in f32 in a tensor as long as the updates, and then replace that element.
ir::Value scatterWithoutWidening(const ir::Scatter &op, ir::Value data, ir::Value indices,
                                 ir::Value updates, int64_t longest) {
  using namespace ir;
  const int64_t axis = op.axis;
  const int64_t count = updates.shape()[axis];
  const ir::Value order = inShortLines(Sort{axis}, indices, count, longest);
  const ir::Value sorted = gather(indices, order, axis);
  // Equal indices are now neighbours, and share the slot of the first of them.
  const ir::Value before =
      concat({sliceAxis(sorted, axis, 0, 1), sliceAxis(sorted, axis, 0, count - 1)}, axis);
  const ir::Value starts = where(unequal(sorted, before), positions(sorted, axis), 0);
  const ir::Value slots = inShortLines(Scan{Combine::Max, axis}, starts, longest);
  const ir::Value totals =
      inShortLines(op, gather(data, sorted, axis), slots, gather(updates, order, axis), longest);
  return inShortLines(Scatter{axis}, data, sorted, gather(totals, slots, axis), longest);
}

/// Whether it is a sort of which a long stretch is read, and whose line no memory could hold. Its
/// network would take long to plan, only not to fit; left whole, it is refused at once.
bool isHopeless(Operation *op, int64_t longest, double memoryBytes) {
  if (!isa<SortOp>(op))
    return false;
  const int64_t axis = std::get<ir::Sort>(*primitiveOf(op)).axis;
  const TensorType keys = typeOf(op->getOperand(0));
  // Between its stages, the network keeps every key and a place of at least 4 bytes.
  const auto bytes = static_cast<double>(keys.shape[axis] * (sizeOf(keys.dtype) + 4));
  return bytes > memoryBytes && extentRead(op, axis) > longest;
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
      const bool widens = isHalf(last.dtype) && (scatter->combine == ir::Combine::Sum ||
                                                 scatter->combine == ir::Combine::Product);
      return widens && isState(op->getOperand(0))
                 ? scatterWithoutWidening(*scatter, in[0], in[1], in[2], longest)
                 : inShortLines(*scatter, in[0], in[1], in[2], longest);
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
    if (isa<ArgReduceOp, ScanOp, SortOp, ScatterOp, ConvolveOp, PoolOp>(op) &&
        !isHopeless(op, longest, traits.memoryBytes))
      splitIfLong(op, longest);
}

} // namespace quadrel::compiler::graph
