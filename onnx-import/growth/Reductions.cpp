// Operators that combine elements along an axis. Where that axis is open, its padding is first
// filled with what changes no result.

#include "onnx-import/growth/OpenRules.hpp"

namespace quadrel::importer {
namespace {

/// Fills the first input's padding on those axes.
void fillInput(Operation &op, const Axes &axes, double fill) {
  requireClosedInputs(op, 1);
  Tensor x = op.tensor(0);
  for (const int64_t axis : axes)
    x = fillPadding(op.lengths(), x, axis, fill);
  op.replace(0, x);
}

Dims reducedDims(Operation &op, const Axes &axes) {
  const Dims given = dimsOf(op.tensor(0));
  Dims dims;
  for (int64_t axis = 0; axis < std::ssize(given); ++axis) {
    if (std::ranges::count(axes, axis) == 0)
      dims.push_back({given[axis].size});
    else if (op.flag("keepdims"))
      dims.push_back({1});
  }
  return dims;
}

Axes axesOfReduction(Operation &op) {
  requireClosedInputs(op, 1);
  return reducedAxes(op);
}

Results reduceOver(Operation &op, double fill) {
  const Axes axes = axesOfReduction(op);
  fillInput(op, axes, fill);
  return usualResult(op, reducedDims(op, axes));
}

Results sum(Operation &op) { return reduceOver(op, 0); }

Results logSumExp(Operation &op) {
  if (!isFloat(op.in(0).dtype()))
    requireClosedAxes(op, dimsOf(op.tensor(0)), axesOfReduction(op));
  return reduceOver(op, -infinity);
}

Results mean(Operation &op) {
  const Axes axes = axesOfReduction(op);
  const Dims dims = dimsOf(op.tensor(0));
  if (std::ranges::none_of(axes, [&](int64_t axis) { return dims[axis].isOpen(); }))
    return usualResult(op, reducedDims(op, axes));
  fillInput(op, axes, 0);
  const DType type = op.in(0).dtype();
  const DType wide = isFloat(type) ? accumulatorOf(type) : (type == DType::U64 ? type : DType::I64);
  Value count = op.lengths().valueOf(1);
  for (const int64_t axis : axes)
    count = count * op.lengths().valueOf(dims[axis].size);
  const Value total = ir::reduce(Combine::Sum, ir::convert(op.in(0), wide), axes);
  const Value y = ir::convert(total / ir::convert(count, wide), type);
  return withDims(op.flag("keepdims") ? y : squeeze(y, axes), reducedDims(op, axes));
}

/// The padding comes last, so it loses every tie.
Results search(Operation &op, double fill) {
  const Axes axes{op.axis(op.in(0).rank())};
  if (op.flag("select_last_index"))
    requireClosedAxes(op, dimsOf(op.tensor(0)), axes);
  fillInput(op, axes, fill);
  return usualResult(op, reducedDims(op, axes));
}

Results accumulate(Operation &op, double identity) {
  requireClosedInputs(op, 1);
  if (op.flag("reverse"))
    fillInput(op, {ir::normaliseAxis(op.knownInteger(1), op.in(0).rank())}, identity);
  return usualResult(op, withAnyPadding(dimsOf(op.tensor(0))));
}

Results softmax(Operation &op) {
  const Dims dims = withAnyPadding(dimsOf(op.tensor(0)));
  const int64_t rank = std::ssize(dims);
  const int64_t axis = op.axis(rank);
  // Before opset 13, a row is all the axes from `axis` on.
  fillInput(op, op.opset() < 13 ? axisRange(axis, rank) : Axes{axis}, -infinity);
  return usualResult(op, dims);
}

Results norm(Operation &op) {
  requireClosedInputs(op, 1);
  const Dims dims = withAnyPadding(dimsOf(op.tensor(0)));
  const int64_t rank = std::ssize(dims);
  requireClosedAxes(op, dims, axisRange(op.axis(rank, -1), rank));
  if (op.wants(1) || op.wants(2))
    op.lengths().refuse("it gives the statistics of a tensor whose size varies with the length");
  return usualResult(op, broadcastInputs(op));
}

/// Its last output is the sum that it normalises.
Results skipNorm(Operation &op) {
  requireClosedInputs(op, 2);
  const Dims dims = broadcastInputs(op);
  requireClosedAxes(op, dims, {-1});
  Results results = usualResults(op);
  for (Item *item : {&results.items.front(), &results.items.back()})
    *item = withDims(item->tensors[0], dims);
  return results;
}

/// Its range includes 0 whatever the values, so zeros in the padding do not move it.
Results quantiseToFit(Operation &op) {
  const Dims dims = withAnyPadding(dimsOf(op.tensor(0)));
  fillInput(op, axisRange(0, std::ssize(dims)), 0);
  Results results = usualResults(op);
  results.items.front() = withDims(results.items.front().tensors[0], dims);
  return results;
}

/// Rows of codes with one zero point, by a matrix.
Results integerMatmul(Operation &op) {
  requireClosedInputs(op, 1);
  Dims dims = withAnyPadding(dimsOf(op.tensor(0)));
  requireClosedAxes(op, dims, {-1});
  if (op.in(1).rank() != 2 || (op.has(2) && op.in(2).type().size() != 1))
    op.lengths().refuse("it has several matrices, or a zero point for each row");
  dims.back() = {op.in(1).shape()[1]};
  return usualResult(op, dims);
}

/// Both operands need zeros, since 0 times a NaN is not 0.
Results matmul(Operation &op) {
  Lengths &lengths = op.lengths();
  Dims left = dimsOf(op.tensor(0));
  Dims right = dimsOf(op.tensor(1));
  const int64_t leftDepth = op.inOfRankAtLeast(0, 1).rank() - 1;
  const int64_t rightDepth = std::max<int64_t>(op.inOfRankAtLeast(1, 1).rank() - 2, 0);
  requireEqual(lengths, left[leftDepth].size, right[rightDepth].size);
  op.replace(0, fillPadding(lengths, op.tensor(0), leftDepth));
  op.replace(1, fillPadding(lengths, op.tensor(1), rightDepth));

  left.pop_back();
  right.erase(right.begin() + rightDepth);
  Dims matrix;
  for (Dims *side : {&left, &right})
    if (!side->empty()) {
      matrix.push_back({side->back().size});
      side->pop_back();
    }
  Dims dims = broadcastDims(lengths, left, right);
  dims.insert(dims.end(), matrix.begin(), matrix.end());
  return usualResult(op, dims);
}

} // namespace

Rules openReductionRules() {
  return {
      {"ArgMax", [](Operation &op) { return search(op, -infinity); }},
      {"ArgMin", [](Operation &op) { return search(op, infinity); }},
      {"CumProd", [](Operation &op) { return accumulate(op, 1); }},
      {"CumSum", [](Operation &op) { return accumulate(op, 0); }},
      {"DynamicQuantizeLinear", quantiseToFit},
      {"LayerNormalization", norm},
      {"LogSoftmax", softmax},
      {"MatMul", matmul},
      {"MatMulInteger", integerMatmul},
      {"RMSNormalization", norm},
      {"ReduceL1", sum},
      {"ReduceL2", sum},
      {"ReduceLogSum", sum},
      {"ReduceLogSumExp", logSumExp},
      {"ReduceMax", [](Operation &op) { return reduceOver(op, -infinity); }},
      {"ReduceMean", mean},
      {"ReduceMin", [](Operation &op) { return reduceOver(op, infinity); }},
      {"ReduceProd", [](Operation &op) { return reduceOver(op, 1); }},
      {"ReduceSum", sum},
      {"ReduceSumSquare", sum},
      {"Softmax", softmax},
      {"com.microsoft.SkipLayerNormalization", skipNorm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skipNorm},
  };
}

} // namespace quadrel::importer
