// A group norm of an image whose channels are last reads rows that gather from all over it. Making
// those rows would take a transposing exchange, and undoing that another. Its sums need neither.

#include "compiler/graph/Import.hpp"
#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"
#include "lib/ir/Math.hpp"

namespace quadrel::compiler::graph {
namespace {

/// The rows of a tensor once it has been transposed and reshaped. Each spans the transposed axes
/// from `firstWhole` on, and `run` indices of the axis before those.
struct Rows {
  Axes permutation;
  int64_t firstWhole = 0;
  int64_t run = 1;

  /// Each element's mean over its row, in a shape that broadcasts to the tensor's.
  ir::Value meanOf(ir::Value x) const {
    // One axis at a time keeps each sum short, and so its error small.
    for (int64_t axis = std::ssize(permutation) - 1; axis >= firstWhole; --axis)
      x = reduce(ir::Combine::Mean, x, {permutation[axis]});
    const ir::Value lines = transpose(x, permutation);
    const Shape runs{lines.type().size() / run, run};
    const ir::Value means = broadcast(reduce(ir::Combine::Mean, reshape(lines, runs), {1}), runs);
    return transpose(reshape(means, lines.shape()), inverseOf(permutation));
  }
};

std::optional<Rows> rowsOf(TransposeOp transpose, int64_t length) {
  const Dims shape = shapeOf(transpose);
  Rows rows{transpose.getPermutation().vec(), std::ssize(shape), length};
  while (rows.firstWhole > 1 && rows.run % shape[rows.firstWhole - 1] == 0)
    rows.run /= shape[--rows.firstWhole];
  const bool movesLastAxis = rows.permutation.back() + 1 != std::ssize(shape);
  if (movesLastAxis && rows.firstWhole < std::ssize(shape) &&
      shape[rows.firstWhole - 1] % rows.run == 0)
    return rows;
  return std::nullopt;
}

} // namespace

void expandShuffledNorms(FuncOp function, const BackEndTraits &traits) {
  bool changed = false;
  rewriteInOrder(function, [&](Builder &, Constants &, Operation *op) -> Value {
    auto norm = dyn_cast<NormOp>(op);
    auto shuffle = norm ? norm.getInput().getDefiningOp<ReshapeOp>() : ReshapeOp();
    auto order = shuffle ? shuffle.getInput().getDefiningOp<TransposeOp>() : TransposeOp();
    const std::optional<Rows> rows = order && countOf(norm.getResult()) > traits.mostShuffledNorm
                                         ? rowsOf(order, shapeOf(norm).back())
                                         : std::nullopt;
    if (!rows)
      return {};
    changed = true;
    const auto options = std::get<ir::Norm>(*primitiveOf(op));
    return importBefore(op, order.getInput(), [&](const std::vector<ir::Value> &in) {
      ir::Value x = widen(in[0]);
      if (options.centred)
        x = x - rows->meanOf(x);
      const ir::Value y = x * unary(ir::Pointwise::Rsqrt, rows->meanOf(x * x) + options.epsilon);
      return reshape(transpose(convert(y, in[0].dtype()), rows->permutation), shapeOf(norm).vec());
    });
  });
  // The work that follows each can now take its layout too.
  if (changed)
    sinkTransposes(function);
}

} // namespace quadrel::compiler::graph
