// Matrix products and determinants.

#include "lib/ir/lowerings/Einsum.hpp"
#include "onnx-import/rules/Activations.hpp"
#include "onnx-import/rules/Loops.hpp"
#include "onnx-import/rules/Quantised.hpp"
#include "onnx-import/rules/Rules.hpp"

#include <cmath>

namespace quadrel::importer {
namespace {

Value maybeTransposed(Value x, bool transposed) {
  return transposed && x.rank() > 1 ? ir::moveAxis(x, -1, -2) : x;
}

Value gemm(Operation &op) {
  const DType type = op.in(0).dtype();
  const double alpha = op.real("alpha", 1);
  const double beta = op.real("beta", 1);
  const bool fractional =
      isInteger(type) && (alpha != std::floor(alpha) || beta != std::floor(beta));
  const DType working = fractional ? DType::F64 : type;
  const Value a = op.opset() < 29 ? op.in(0, 2) : op.in(0);
  const Value product = matmulKeepingPacked(op.builder(), maybeTransposed(a, op.flag("transA")),
                                            op.in(1, 2), op.flag("transB"));
  Value y = scaled(ir::convert(product, working), alpha);
  if (op.maybe(2) && beta != 0)
    y = y + ir::broadcast(scaled(ir::convert(op.in(2), working), beta), y.shape());
  return ir::convert(y, type);
}

Results fusedGemm(Operation &op) {
  const auto given = [&](const char *name) {
    return op.isSet(name) ? std::vector{op.real(name)} : std::vector<double>();
  };
  return activate(op.text("activation"), gemm(op), given("activation_alpha"),
                  given("activation_beta"));
}

Results fusedMatmul(Operation &op) {
  const auto operand = [&](size_t input, const char *batch, const char *matrix) {
    const Value x = op.in(input);
    return maybeTransposed(op.flag(batch) ? ir::moveAxis(x, 0, -2) : x, op.flag(matrix));
  };
  return scaled(
      ir::matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")),
      op.real("alpha", 1));
}

/// One step of Gaussian elimination with partial pivoting, on {matrices, determinants so far}.
Trip eliminate(Value column, const std::vector<Value> &carried) {
  const Value a = carried[0];
  const Value rows = positions(a, 1);
  const Value candidates = where(less(rows, column), -1, abs(ir::dynamicSlice(a, column, 2, 1)));
  const Value best = ir::argReduce(Combine::Max, candidates, 1);
  const Value swapped =
      ir::gather(a, where(equal(rows, column), best, where(equal(rows, best), column, rows)), 1);
  const Value pivotRow = ir::dynamicSlice(swapped, column, 1, 1);
  const Value pivot = ir::dynamicSlice(pivotRow, column, 2, 1);
  const Value factors = where(less(column, rows) & unequal(pivot, 0),
                              ir::dynamicSlice(swapped, column, 2, 1) / pivot, 0);
  return {{swapped - (factors * pivotRow), carried[1] * where(equal(best, column), pivot, -pivot)}};
}

Results determinant(Operation &op) {
  const Value x = op.inOfRankAtLeast(0, 2);
  const Shape batch(x.shape().begin(), x.shape().end() - 2);
  const int64_t size = x.shape().back();
  const Value a = ir::reshape(widen(x), {elementCount(batch), x.shape()[x.rank() - 2], size});
  if (a.shape()[1] != size)
    fail("expected square matrices, found {}", toString(x.shape()));
  const Value one = filled(op.function(), a.dtype(), {elementCount(batch), 1, 1}, 1);
  const Value result = size == 0 ? one : repeat(op.builder(), size, {a, one}, eliminate).carried[1];
  return ir::convert(ir::reshape(result, batch), x.dtype());
}

Results einsumOfInputs(Operation &op) {
  std::vector<Value> operands;
  operands.reserve(op.inputCount());
  for (size_t i = 0; i < op.inputCount(); ++i)
    operands.push_back(op.in(i));
  return einsum(op.text("equation"), operands);
}

} // namespace

Rules matrixRules() {
  return {
      {"Einsum", einsumOfInputs},
      {"Det", determinant},
      {"Gemm", [](Operation &op) -> Results { return gemm(op); }},
      {"MatMul",
       [](Operation &op) -> Results {
         return matmulKeepingPacked(op.builder(), op.in(0), op.in(1));
       }},
      {"com.microsoft.FusedGemm", fusedGemm},
      {"com.microsoft.FusedMatMul", fusedMatmul},
      {"com.microsoft.TransposeMatMul", fusedMatmul},
  };
}

} // namespace quadrel::importer
