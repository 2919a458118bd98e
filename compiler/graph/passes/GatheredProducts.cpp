// Products by matrices that data chooses, as in a mixture of experts.

#include "compiler/graph/Import.hpp"
#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Access.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"
#include "lib/ir/Ops.hpp"
#include "lib/ir/lowerings/GroupedRows.hpp"

#include <bit>

namespace quadrel::compiler::graph {
namespace {

/// A stack of matrices, each of which is a whole slab that a gather chose along its first axis.
struct Chosen {
  GatherOp gather;
  bool isTransposed = false;
};

std::optional<Chosen> chosenIn(Value value, const Shape &stack) {
  Accesses accesses;
  const Access access = accesses.of(value);
  auto gather = access.base.getDefiningOp<GatherOp>();
  if (!gather || countOf(value) != countOf(access.base) || stack[1] == 1 || stack[2] == 1 ||
      productOf(shapeOf(gather).take_front(gather.getAxis())) != 1 ||
      shapeOf(gather)[gather.getAxis()] != stack[0])
    return std::nullopt;
  const Value line = skipBroadcast(gather.getIndices());
  if (!literalOf(line) &&
      (countOf(line) != stack[0] || shapeOf(line)[gather.getAxis()] != stack[0]))
    return std::nullopt;
  const std::optional<View> view = access.view.reshaped(stack);
  if (view && (view->isContiguous() || view->transposed({0, 2, 1}).isContiguous()))
    return Chosen{gather, !view->isContiguous()};
  return std::nullopt;
}

Value recognise(Builder &builder, Constants &, Operation *op) {
  auto contract = dyn_cast<ContractOp>(op);
  if (!contract)
    return {};
  const Dims right = shapeOf(contract.getRhs());
  const int64_t batch = productOf(right.drop_back(2));
  const int64_t k = right[right.size() - 2];
  const int64_t n = right.back();
  const int64_t m = countOf(contract.getResult()) / batch / n;
  const Shape stacks[] = {{batch, m, k}, {batch, k, n}};
  for (const int64_t side : {1, 0}) {
    std::optional<Chosen> chosen = chosenIn(op->getOperand(side), stacks[side]);
    if (!chosen)
      continue;
    GatherOp gather = chosen->gather;
    Shape line(rankOf(gather), 1);
    line[gather.getAxis()] = batch;
    const Value indices = builder.reshape(
        builder.slice(gather.getIndices(), Axes(line.size(), 0), Axes(line.size(), 1), line),
        {batch});
    const Value other = builder.reshape(op->getOperand(1 - side), stacks[1 - side]);
    const auto build = [&](const std::vector<ir::Value> &in) {
      const auto turned = [](ir::Value x, bool turns) { return turns ? moveAxis(x, 1, 2) : x; };
      const int64_t rows = stacks[side][chosen->isTransposed ? 2 : 1];
      const int64_t columns = stacks[side][chosen->isTransposed ? 1 : 2];
      const ir::Value matrices = reshape(in[1], {in[1].shape()[gather.getAxis()], rows, columns});
      // Matrices on the left are on the right of the transposed product.
      const bool isLeft = side == 0;
      const ir::Value product = gatherMatmul(
          turned(in[0], isLeft), turned(matrices, chosen->isTransposed != isLeft), in[2]);
      return reshape(turned(product, isLeft), shapeOf(contract).vec());
    };
    return importBefore(op, {other, gather.getData(), indices}, build);
  }
  return {};
}

} // namespace

void recogniseGatheredProducts(FuncOp function) { rewriteInOrder(function, recognise); }

void groupGatheredRows(FuncOp function, const BackEndTraits &traits) {
  rewriteInOrder(function, [&](Builder &, Constants &, Operation *op) -> Value {
    auto product = dyn_cast<GatherContractOp>(op);
    if (!product)
      return {};
    const auto each =
        static_cast<uint64_t>(ceilDiv(shapeOf(product)[0], shapeOf(product.getMatrices())[0]));
    const int64_t size =
        std::min<int64_t>(std::bit_ceil(each), traits.mostGroupedRows / shapeOf(product)[1]);
    if (size < 2)
      return {};
    return importBefore(op, op->getOperands(), [&](const std::vector<ir::Value> &in) {
      return ir::gatherMatmulInGroups(in[0], in[1], in[2], size);
    });
  });
}

} // namespace quadrel::compiler::graph
