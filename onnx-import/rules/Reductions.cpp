// Reductions, running totals and sorting.

#include "onnx-import/rules/Rules.hpp"

namespace quadrel::importer {
namespace {

using Reducer = Value (*)(Value, const Axes &);

/// The float in which a reduction with a root or a logarithm is carried.
Value asReal(Value x) { return isFloat(x.dtype()) ? widen(x) : ir::convert(x, DType::F64); }

template <Combine combine> Value plain(Value x, const Axes &axes) {
  return ir::reduce(combine, x, axes);
}

Value mean(Value x, const Axes &axes) {
  if (isFloat(x.dtype()))
    return ir::reduce(Combine::Mean, x, axes);
  const DType wide = x.dtype() == DType::U64 ? DType::U64 : DType::I64;
  const Value sum = ir::reduce(Combine::Sum, ir::convert(x, wide), axes);
  const int64_t count = x.type().size() / std::max<int64_t>(sum.type().size(), 1);
  return sum / count;
}

Value sumOfMagnitudes(Value x, const Axes &axes) { return ir::reduce(Combine::Sum, abs(x), axes); }

Value sumOfSquares(Value x, const Axes &axes) {
  const Value wide = widen(x);
  return ir::reduce(Combine::Sum, wide * wide, axes);
}

Value length(Value x, const Axes &axes) { return sqrt(sumOfSquares(asReal(x), axes)); }

Value logSum(Value x, const Axes &axes) { return log(ir::reduce(Combine::Sum, asReal(x), axes)); }

Value logSumExp(Value x, const Axes &axes) {
  x = asReal(x);
  const Value peak = ir::reduce(Combine::Max, x, axes);
  const Value shift = where(less(abs(peak), infinity), peak, 0);
  return logSum(exp(x - shift), axes) + shift;
}

Value reduceWith(Operation &op, Reducer reducer) {
  const Value x = op.in(0);
  const Axes axes = reducedAxes(op);
  const Value result = ir::convert(reducer(x, axes), x.dtype());
  return op.flag("keepdims") ? result : squeeze(result, axes);
}

template <Reducer reducer> Results reduction(Operation &op) { return reduceWith(op, reducer); }

template <Combine combine> Results search(Operation &op) {
  const int64_t axis = op.axis(op.in(0).rank());
  const Value found = ir::argReduce(combine, op.in(0), axis, op.flag("select_last_index"));
  return op.flag("keepdims") ? found : squeeze(found, {axis});
}

Value accumulate(Operation &op, Combine combine) {
  Value x = op.in(0);
  const int64_t axis = ir::normaliseAxis(op.knownInteger(1), x.rank());
  const bool reverse = op.flag("reverse");
  x = reverse ? flip(x, axis) : x;
  if (op.flag("exclusive"))
    x = padAxis(x, axis, 1, -1, combine == Combine::Sum ? 0 : 1);
  x = ir::scan(combine, x, axis);
  return reverse ? flip(x, axis) : x;
}

Results topK(Operation &op) {
  const Value x = op.in(0);
  const int64_t axis = op.axis(x.rank());
  const int64_t k = op.has(1) ? op.knownInteger(1) : op.integer("k");
  if (k < 0 || k > x.shape()[axis])
    fail("expected k to be from 0 to {}, found {}", x.shape()[axis], k);
  const bool largest = op.flag("largest", true);
  const Value indices = k == 1 && largest
                            ? ir::argReduce(Combine::Max, x, axis)
                            : ir::sliceAxis(ir::sortIndices(x, axis, largest), axis, 0, k);
  return {ir::gather(x, indices, axis), indices};
}

} // namespace

Axes reducedAxes(Operation &op) {
  const Value x = op.in(0);
  Axes axes = op.attributeOrInput("axes", 1).value_or(Axes());
  if (axes.empty() && !op.flag("noop_with_empty_axes"))
    axes = axisRange(0, x.rank());
  // PyTorch lets a scalar be reduced along an axis, and ONNX Runtime follows it.
  if (x.rank() == 0)
    axes.clear();
  // An axis may be given twice.
  for (int64_t &axis : axes)
    axis = ir::normaliseAxis(axis, x.rank());
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  return axes;
}

Rules reductionRules() {
  return {
      {"ArgMax", search<Combine::Max>},
      {"ArgMin", search<Combine::Min>},
      {"CumProd", [](Operation &op) -> Results { return accumulate(op, Combine::Product); }},
      {"CumSum", [](Operation &op) -> Results { return accumulate(op, Combine::Sum); }},
      {"ReduceL1", reduction<sumOfMagnitudes>},
      {"ReduceL2", reduction<length>},
      {"ReduceLogSum", reduction<logSum>},
      {"ReduceLogSumExp", reduction<logSumExp>},
      {"ReduceMax", reduction<plain<Combine::Max>>},
      {"ReduceMean", reduction<mean>},
      {"ReduceMin", reduction<plain<Combine::Min>>},
      {"ReduceProd", reduction<plain<Combine::Product>>},
      {"ReduceSum", reduction<plain<Combine::Sum>>},
      {"ReduceSumSquare", reduction<sumOfSquares>},
      {"TopK", topK},
  };
}

} // namespace quadrel::importer
