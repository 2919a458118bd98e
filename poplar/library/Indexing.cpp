// Operations that make indices, or move elements to and from places that data decides.
#include "lib/ir/Checks.hpp"
#include "quadrel/graph/Operations.hpp"
#include "poplar/library/Call.hpp"

namespace quadrel::ops {

using namespace detail;

namespace {

using enum ir::Pointwise;
using ir::Combine;
using Sizes = std::vector<size_t>;

/// For each sliced dimension, its indices, along that axis of a tensor of the data's rank.
std::vector<Value> windowsOf(Call &call, const Tensor &tensor, const Tensor &offsets,
                             const Sizes &dimensions, const Sizes &sizes) {
  if (dimensions.size() != sizes.size() || offsets.numElements() != sizes.size() ||
      std::set(dimensions.begin(), dimensions.end()).size() != sizes.size())
    fail("expected an offset and a size for each of {} distinct dimensions, found {} and {}",
         dimensions.size(), offsets.numElements(), sizes.size());
  std::vector<Value> windows;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const size_t extent = tensor.dim(std::min<size_t>(dimensions[i], tensor.rank()));
    if (sizes[i] > extent)
      fail("dimension {} has {} indices, and no slice of {}", dimensions[i], extent, sizes[i]);
    Value start = call.read(offsets.flatten()[i]);
    ir::checkType("the offsets", start.dtype(), ir::TypeClass::Integer);
    if (sizeOf(start.dtype()) < 4)
      start = ir::convert(start, DType::I32);
    start = ir::convert(compute(Rem, start, scalarLike(start, extent)), DType::U32);
    const Value length = scalarLike(start, extent);
    const Value counts =
        ir::iota(call.function(), DType::U32,
                 ir::withExtent(Shape(tensor.rank(), 1), dimensions[i], sizes[i]), dimensions[i]);
    // A negative offset has a negative remainder, which one more length makes positive.
    windows.push_back(ir::convert(compute(Rem, start + length + counts, length), DType::I32));
  }
  return windows;
}

Value update(Value data, Value piece, std::span<const Value> windows,
             std::span<const size_t> axes) {
  if (windows.empty())
    return piece;
  if (windows.size() > 1)
    piece =
        update(ir::gather(data, windows[0], axes[0]), piece, windows.subspan(1), axes.subspan(1));
  return ir::scatter(data, windows[0], piece, axes[0], Combine::Replace);
}

/// The offsets, along the one sliced axis.
Value rowsOf(Call &call, const Tensor &tensor, const Tensor &offsets, const Sizes &dimensions,
             const Sizes &sizes) {
  if (dimensions.size() != 1 || sizes != Sizes{1})
    fail<Unsupported>("multiSlice and multiUpdate take one index of one dimension for each offset");
  if (dimensions[0] >= tensor.rank())
    fail("a tensor of shape {} has no dimension {}", tensor.shapeToString(), dimensions[0]);
  Value rows = call.read(offsets);
  if (rows.dtype() == DType::U32)
    rows = ir::bitcast(rows, DType::I32);
  return ir::reshape(rows,
                     ir::withExtent(Shape(tensor.rank(), 1), dimensions[0], rows.type().size()));
}

void updateRows(Graph &graph, const Tensor &tensor, const Tensor &updates, const Tensor &offsets,
                const Tensor *scale, const Sizes &dimensions, const Sizes &sizes,
                program::Sequence &program, const DebugContext &debugContext) {
  Call::append(graph, program, debugContext, "multiUpdate", [&](Call &call) {
    const Value rows = rowsOf(call, tensor, offsets, dimensions, sizes);
    const auto axis = static_cast<int64_t>(dimensions[0]);
    Sizes shape = tensor.shape();
    shape[axis] = 1;
    shape.insert(shape.begin(), offsets.numElements());
    requireShape(updates, shape, "the updates");
    Value given = call.read(updates.squeeze({dimensions[0] + 1}).dimRoll(0, axis));
    if (scale != nullptr) {
      const Value factor = ir::reshape(call.read(*scale), {});
      const DType type = workingType(given.dtype(), factor.dtype());
      given = ir::convert(ir::convert(given, type) * ir::convert(factor, type), given.dtype());
    }
    call.write(tensor, ir::scatter(call.read(tensor), rows, given, axis,
                                   scale != nullptr ? Combine::Sum : Combine::Replace));
  });
}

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

Tensor dynamicSlice(Graph &graph, const Tensor &tensor, const Tensor &offsets,
                    const Sizes &dimensions, const Sizes &sizes, program::Sequence &program,
                    const DebugContext &debugContext, const OptionFlags &) {
  return Call::append(graph, program, debugContext, "dynamicSlice", [&](Call &call) {
    const std::vector<Value> windows = windowsOf(call, tensor, offsets, dimensions, sizes);
    Value data = call.read(tensor);
    for (size_t i = 0; i < windows.size(); ++i)
      data = ir::gather(data, windows[i], dimensions[i]);
    return call.result(data, {tensor});
  });
}

void dynamicUpdate(Graph &graph, const Tensor &tensor, const Tensor &update, const Tensor &offsets,
                   const Sizes &dimensions, const Sizes &sizes, program::Sequence &program,
                   const DebugContext &debugContext, const OptionFlags &) {
  Call::append(graph, program, debugContext, "dynamicUpdate", [&](Call &call) {
    const std::vector<Value> windows = windowsOf(call, tensor, offsets, dimensions, sizes);
    Sizes shape = tensor.shape();
    for (size_t i = 0; i < sizes.size(); ++i)
      shape[dimensions[i]] = sizes[i];
    requireShape(update, shape, "the update");
    const Value data = call.read(tensor);
    call.write(tensor, ops::update(data, call.read(update), windows, dimensions));
  });
}

Tensor multiSlice(Graph &graph, const Tensor &tensor, const Tensor &offsets,
                  const Sizes &dimensions, const Sizes &sizes, program::Sequence &program,
                  const SlicePlan &, const OptionFlags &, const DebugContext &debugContext) {
  return Call::append(graph, program, debugContext, "multiSlice", [&](Call &call) {
    const Value rows = rowsOf(call, tensor, offsets, dimensions, sizes);
    const Value taken = ir::gather(call.read(tensor), rows, dimensions[0]);
    return call.result(ir::moveAxis(taken, dimensions[0], 0)).expand({dimensions[0] + 1});
  });
}

void multiUpdate(Graph &graph, const Tensor &tensor, const Tensor &updates, const Tensor &offsets,
                 const Sizes &dimensions, const Sizes &sizes, program::Sequence &program,
                 const SlicePlan &, const OptionFlags &, const DebugContext &debugContext) {
  updateRows(graph, tensor, updates, offsets, nullptr, dimensions, sizes, program, debugContext);
}

void multiUpdateAdd(Graph &graph, const Tensor &tensor, const Tensor &updates,
                    const Tensor &offsets, const Tensor &scale, const Sizes &dimensions,
                    const Sizes &sizes, program::Sequence &program, const SlicePlan &,
                    const OptionFlags &, const DebugContext &debugContext) {
  updateRows(graph, tensor, updates, offsets, &scale, dimensions, sizes, program, debugContext);
}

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
