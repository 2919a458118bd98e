// Quantises the constant matrices of matmuls. The arithmetic that does so is on constants, and so
// runs at load, and no pass reads a weight.

#include "compiler/graph/Import.hpp"
#include "compiler/graph/passes/Passes.hpp"
#include "compiler/graph/passes/PrecisionPlan.hpp"
#include "compiler/graph/support/Match.hpp"
#include "compiler/graph/support/Rewrite.hpp"
#include "lib/ir/Math.hpp"
#include "lib/ir/lowerings/Packed.hpp"

#include <numeric>

namespace quadrel::compiler::graph {
namespace {

/// With fewer weights to a block, its scale would take much of what packing saves.
constexpr int64_t leastBlock = 16;

class Packer {
public:
  explicit Packer(const Options &options) : options_(options) {}

  void run(FuncOp function) {
    const std::vector<Operation *> ops = valueOpsOf(function);
    Shape last{0, 0};
    for (Operation *op : ops)
      if (auto contract = dyn_cast<ContractOp>(op); contract && rankOf(contract.getRhs()) == 2) {
        const Dims shape = shapeOf(contract.getRhs());
        if (!canPack(op, contract.getRhs(), shape[0]))
          continue;
        last = {shape[1], shape[0]};
        packProduct(contract);
      }
    // An embedding table is the matrix of the last product, or has its shape. Other tables, such as
    // those of positions, are small and would not bear the rounding.
    for (Operation *op : ops)
      if (auto gather = dyn_cast<GatherOp>(op); gather && takesRows(gather) &&
                                                shapeOf(gather.getData()) == Dims(last) &&
                                                canPack(op, gather.getData(), last[1]))
        packTable(gather);
    removeDeadOps(function);
  }

private:
  using Build = llvm::function_ref<ir::Value(ir::Value other, const ir::PackedMatrix &)>;

  int64_t blockFor(int64_t depth) const {
    return std::gcd(depth, int64_t{options_.weightBits == 4 ? 32 : 64});
  }

  bool canPack(Operation *op, Value matrix, int64_t depth) {
    return isFloat(dtypeOf(matrix)) && dtypeOf(matrix) != DType::F64 &&
           countOf(matrix) > ir::Weight::smallSize && blockFor(depth) >= leastBlock &&
           constants_.contains(matrix) && !constants_.contains(op->getResult(0)) &&
           !isNamed(op, options_.keepF32);
  }

  static bool takesRows(GatherOp op) {
    return rankOf(op) == 2 && op.getAxis() == 0 && shapeOf(skipBroadcast(op.getIndices()))[1] == 1;
  }

  /// Replaces `op` by what `build` makes of `other` and the quantised `matrix`, [N, K].
  void replace(Operation *op, Value other, Value matrix, Build build) const {
    op->getResult(0).replaceAllUsesWith(
        importBefore(op, {other, matrix}, [&](const std::vector<ir::Value> &in) {
          return build(in[0], ir::quantise(in[1], options_.weightBits, blockFor(in[1].shape()[1])));
        }));
  }

  void packProduct(ContractOp op) const {
    mlir::OpBuilder at(op);
    replace(op, op.getLhs(), Builder(at, op.getLoc()).transpose(op.getRhs(), {1, 0}),
            ir::packedMatmul);
  }

  /// The rows are chosen first, so that the table stays packed.
  void packTable(GatherOp op) const {
    mlir::OpBuilder at(op);
    replace(op, Builder(at, op.getLoc()).sliceAxis(op.getIndices(), 1, 0, 1), op.getData(),
            [](ir::Value indices, const ir::PackedMatrix &table) {
              const auto rows = [&](ir::Value x) { return ir::take(x, ir::flatten(indices), 0); };
              return ir::expand(
                  {table.bits, rows(table.codes), rows(table.scales), rows(table.zeros)});
            });
  }

  const Options &options_;
  Constants constants_;
};

} // namespace

void packWeights(FuncOp function, const Options &options) {
  if (options.weightBits != 0)
    Packer(options).run(function);
}

} // namespace quadrel::compiler::graph
