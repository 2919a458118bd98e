// Operations that make indices, or order elements by them.
#include "poplar/library/Call.hpp"
#include "quadrel/graph/Operations.hpp"

namespace quadrel::ops {

using namespace detail;

namespace {

std::pair<Value, Value> best(Value x, const TopKParams &params) {
  if (x.rank() == 0 || params.k > x.shape().back())
    fail("a tensor of shape {} has no {} best along its last dimension", toString(x.shape()),
         params.k);
  Value indices = ir::sliceAxis(ir::sortIndices(x, -1, params.largest), -1, 0, params.k);
  if (params.sortOrder == (params.largest ? SortOrder::ASCENDING : SortOrder::DESCENDING))
    indices =
        ir::gather(indices, ir::sortIndices(ir::gather(x, indices, -1), -1, !params.largest), -1);
  return {ir::gather(x, indices, -1), ir::convert(indices, DType::U32)};
}

} // namespace

void iota(Graph &graph, const Tensor &tensor, const Number &start, program::Sequence &program,
          const DebugContext &debugContext) {
  Call::append(graph, program, debugContext, "iota", [&](Call &call) {
    const View &view = viewOf(tensor);
    const DType type = accumulatorOf(view.type);
    const Value counts = ir::iota(call.function(), type, {view.size()}, 0);
    const Value first = ir::constant(call.function(), scalarOf(start, type));
    call.write(tensor, ir::convert(counts + first, view.type));
  });
}

void encodeOneHot(Graph &graph, const Tensor &indices, const Tensor &encoded,
                  program::Sequence &program, const DebugContext &debugContext) {
  Call::append(graph, program, debugContext, "encodeOneHot", [&](Call &call) {
    requireShape(encoded, {indices.numElements(), encoded.dim(1)}, "the encoded matrix");
    call.write(encoded, ir::convert(oneHot(call, indices, encoded.dim(1)), viewOf(encoded).type));
  });
}

std::pair<Tensor, Tensor> topKWithPermutation(Graph &graph, program::Sequence &program,
                                              const Tensor &tensor, const TopKParams &params,
                                              const DebugContext &debugContext) {
  return Call::append(graph, program, debugContext, "topK", [&](Call &call) {
    const auto [values, indices] = best(call.read(tensor), params);
    return std::pair{call.result(values, {tensor}), call.result(indices)};
  });
}

Tensor topK(Graph &graph, program::Sequence &program, const Tensor &tensor,
            const TopKParams &params, const DebugContext &debugContext) {
  return Call::append(graph, program, debugContext, "topK", [&](Call &call) {
    return call.result(best(call.read(tensor), params).first, {tensor});
  });
}

Tensor sortKeyValue(Graph &graph, const Tensor &keys, const Tensor &values, unsigned dimension,
                    program::Sequence &program, const DebugContext &debugContext) {
  return Call::append(graph, program, debugContext, "sort", [&](Call &call) {
    requireShape(values, keys.shape(), "the values");
    const Value order = ir::sortIndices(call.read(keys), dimension, false);
    return call.result(ir::gather(call.read(values), order, dimension), {values});
  });
}

} // namespace quadrel::ops
