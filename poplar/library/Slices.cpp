#include "quadrel/graph/Slices.hpp"

#include "lib/ir/Checks.hpp"
#include "poplar/compiler/Homes.hpp"
#include "poplar/library/Call.hpp"
#include "quadrel/graph/Utilities.hpp"

namespace quadrel::ops {

using namespace detail;

namespace {

using enum ir::Pointwise;
using ir::Combine;
using Sizes = std::vector<size_t>;

/// What the options say of offsets that are out of range.
struct OffsetOptions {
  bool areRemapped;
  bool arePadding;
  bool areErrors;

  explicit OffsetOptions(const OptionFlags &options)
      : areRemapped(flagOf(options, "remapOutOfBoundIndices")),
        arePadding(flagOf(options, "paddingIndexUsed") && !areRemapped),
        areErrors(flagOf(options, "validateIndices") && !areRemapped) {}
};

Value readOffsets(Call &call, const Tensor &offsets) {
  const Value given = call.read(offsets);
  ir::checkType("the offsets", given.dtype(), ir::TypeClass::Integer);
  return sizeOf(given.dtype()) < 4 ? ir::convert(given, DType::I32) : given;
}

Value isBelow(Value offsets, size_t end) {
  return compute(And, compute(Le, scalarLike(offsets, 0), offsets),
                 compute(Lt, offsets, scalarLike(offsets, static_cast<double>(end))));
}

Value remapped(Value offsets, size_t extent) {
  return ir::select(isBelow(offsets, extent), offsets, scalarLike(offsets, 0));
}

/// For each sliced dimension, its indices, along that axis of a tensor of the data's rank. Those of
/// an offset that is skipped are past the end, where a gather reads zeros and a scatter writes
/// nothing.
std::vector<Value> windowsOf(Call &call, const Tensor &tensor, const Tensor &offsets,
                             const Sizes &dimensions, const Sizes &sizes,
                             const OffsetOptions &outOfRange, bool isUpdate) {
  if (dimensions.size() != sizes.size() || offsets.numElements() != sizes.size() ||
      std::set(dimensions.begin(), dimensions.end()).size() != sizes.size())
    fail("expected an offset and a size for each of {} distinct dimensions, found {} and {}",
         dimensions.size(), offsets.numElements(), sizes.size());
  std::vector<Value> windows;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const size_t extent = tensor.dim(std::min<size_t>(dimensions[i], tensor.rank()));
    if (sizes[i] > extent)
      fail("dimension {} has {} indices, and no slice of {}", dimensions[i], extent, sizes[i]);
    const Value given = readOffsets(call, offsets.flatten()[i]);
    Value start = outOfRange.areRemapped ? remapped(given, extent) : given;
    start = ir::convert(compute(Rem, start, scalarLike(start, extent)), DType::U32);
    const Value length = scalarLike(start, extent);
    const Value counts =
        ir::iota(call.function(), DType::U32,
                 ir::withExtent(Shape(tensor.rank(), 1), dimensions[i], sizes[i]), dimensions[i]);
    // A negative offset has a negative remainder, which one more length makes positive.
    Value window = compute(Rem, start + length + counts, length);
    if (outOfRange.arePadding)
      window = ir::select(isBelow(given, extent), window, length);
    else if (isUpdate && !outOfRange.areRemapped)
      window = ir::select(compute(Lt, given, scalarLike(given, extent)), window, length);
    windows.push_back(ir::convert(window, DType::I32));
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

size_t slicedExtent(const Tensor &tensor, const Sizes &dimensions, const Sizes &sizes) {
  if (dimensions.size() != 1 || sizes != Sizes{1})
    fail<Unsupported>("multiSlice and multiUpdate take one index of one dimension for each offset");
  if (dimensions[0] >= tensor.rank())
    fail("a tensor of shape {} has no dimension {}", tensor.shapeToString(), dimensions[0]);
  return tensor.dim(dimensions[0]);
}

/// The offsets, along the one sliced axis.
Value rowsOf(Call &call, const Tensor &tensor, const Tensor &offsets, const Sizes &dimensions,
             const Sizes &sizes, const OptionFlags &options) {
  const size_t extent = slicedExtent(tensor, dimensions, sizes);
  Value rows = readOffsets(call, offsets);
  if (OffsetOptions(options).areRemapped)
    rows = remapped(rows, extent);
  if (rows.dtype() == DType::U32)
    rows = ir::bitcast(rows, DType::I32);
  return ir::reshape(rows,
                     ir::withExtent(Shape(tensor.rank(), 1), dimensions[0], rows.type().size()));
}

/// Adds the steps that "validateIndices" asks for.
void validate(Graph &graph, const Tensor &tensor, const Tensor &offsets, const Sizes &dimensions,
              const Sizes &sizes, program::Sequence &program, const OptionFlags &options,
              const DebugContext &debugContext, const char *operation) {
  const Tensor isInvalid = Call::append(graph, program, debugContext, operation, [&](Call &call) {
    const OffsetOptions outOfRange(options);
    if (!outOfRange.areErrors || offsets.numElements() == 0)
      return Tensor();
    const size_t end = slicedExtent(tensor, dimensions, sizes) + size_t{outOfRange.arePadding};
    const Value isValid = isBelow(readOffsets(call, offsets.flatten()), end);
    return call.result(compute(Not, ir::reduce(Combine::Min, isValid, {0})));
  });
  if (isInvalid.valid())
    program.add(program::AbortOnCondition(
        isInvalid,
        fmt::format("validateIndices: {} has an offset outside the {} indices of '{}'",
                    DebugContext(debugContext, operation).getPathName(), tensor.dim(dimensions[0]),
                    tensor.getDebugStr()),
        {debugContext, "validateIndices"}));
}

/// For each of the rows, the place of one that is equal to it, which is the same for all of those.
Value slotsOf(Value rows, int64_t axis, int64_t extent) {
  constexpr int64_t mostCompared = 1024;
  if (const int64_t count = rows.type().size(); count <= mostCompared) {
    const Value isEqual = compute(Eq, ir::reshape(rows, {count, 1}), ir::reshape(rows, {1, count}));
    const Value firsts = ir::argReduce(Combine::Max, ir::convert(isEqual, DType::I32), 1);
    return ir::reshape(ir::convert(firsts, DType::I32), rows.shape());
  }
  const Value numbers = ir::iota(*rows.function, DType::I32, rows.shape(), axis);
  const Value one = scalarLike(numbers, 1);
  const Value none =
      ir::full(*rows.function, Scalar{DType::I32}, ir::withExtent(rows.shape(), axis, extent));
  // A row that is out of range reads 0 here, and so has no slot.
  return ir::gather(ir::scatter(none, rows, numbers + one, axis, Combine::Max), rows, axis) - one;
}

/// Halves are summed and multiplied as floats, for which a scatter takes room like its whole table.
/// This widens only the rows that are updated. All the updates of one row meet in one slot, and
/// each then writes the same result.
Value scatterHalves(Value table, Value rows, Value updates, int64_t axis, Combine combine) {
  const Value slots = slotsOf(rows, axis, table.shape()[axis]);
  const Value totals =
      ir::scatter(widen(ir::gather(table, rows, axis)), slots, widen(updates), axis, combine);
  return ir::scatter(table, rows, ir::convert(ir::gather(totals, slots, axis), table.dtype()), axis,
                     Combine::Replace);
}

void updateRows(Graph &graph, const Tensor &tensor, const Tensor &updates, const Tensor &offsets,
                Combine combine, const Tensor *scale, const Sizes &dimensions, const Sizes &sizes,
                program::Sequence &program, const OptionFlags &options,
                const DebugContext &debugContext) {
  validate(graph, tensor, offsets, dimensions, sizes, program, options, debugContext,
           "multiUpdate");
  Call::append(graph, program, debugContext, "multiUpdate", [&](Call &call) {
    const Value rows = rowsOf(call, tensor, offsets, dimensions, sizes, options);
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
    const Value table = call.read(tensor);
    const bool widens =
        table.dtype() == DType::F16 && (combine == Combine::Sum || combine == Combine::Product);
    const bool isSparse = 2 * offsets.numElements() <= tensor.dim(axis);
    call.write(tensor, widens && isSparse && given.dtype() == table.dtype()
                           ? scatterHalves(table, rows, given, axis, combine)
                           : ir::scatter(table, rows, given, axis, combine));
  });
}

/// A constant of offsets that the options allow.
Tensor constantOffsets(Graph &graph, const Tensor &tensor, ArrayRef<unsigned> offsets,
                       size_t dimension, const OptionFlags &options) {
  const OffsetOptions outOfRange(options);
  const size_t extent = tensor.dim(static_cast<unsigned>(dimension));
  for (const unsigned offset : offsets)
    if (!outOfRange.areRemapped && offset >= extent + size_t{outOfRange.arePadding})
      fail<OperationError>("offset {} is outside the {} indices of dimension {}", offset, extent,
                           dimension);
  Tensor constant = graph.addConstant(UNSIGNED_INT, {offsets.size(), 1}, offsets, "offsets");
  util::mapTensorLinearly(graph, constant);
  return constant;
}

/// The shape, with `resize(size, amount)` for each of the dimensions.
template <typename Resize>
Sizes resized(Sizes shape, const Sizes &dimensions, const Sizes &amounts, const Resize &resize) {
  if (dimensions.size() != amounts.size() ||
      std::ranges::any_of(dimensions, [&](size_t each) { return each >= shape.size(); }))
    fail<OperationError>("expected dimensions below {}, and a size for each", shape.size());
  for (size_t i = 0; i < dimensions.size(); ++i)
    shape[dimensions[i]] = resize(shape[dimensions[i]], amounts[i]);
  return shape;
}

} // namespace

Tensor dynamicSlice(Graph &graph, const Tensor &tensor, const Tensor &offsets,
                    const Sizes &dimensions, const Sizes &sizes, program::Sequence &program,
                    const DebugContext &debugContext, const OptionFlags &options) {
  return Call::append(graph, program, debugContext, "dynamicSlice", [&](Call &call) {
    const std::vector<Value> windows =
        windowsOf(call, tensor, offsets, dimensions, sizes, OffsetOptions(options), false);
    Value data = call.read(tensor);
    for (size_t i = 0; i < windows.size(); ++i)
      data = ir::gather(data, windows[i], dimensions[i]);
    return call.result(data, {tensor});
  });
}

void dynamicUpdate(Graph &graph, const Tensor &tensor, const Tensor &update, const Tensor &offsets,
                   const Sizes &dimensions, const Sizes &sizes, program::Sequence &program,
                   const DebugContext &debugContext, const OptionFlags &options) {
  Call::append(graph, program, debugContext, "dynamicUpdate", [&](Call &call) {
    const std::vector<Value> windows =
        windowsOf(call, tensor, offsets, dimensions, sizes, OffsetOptions(options), true);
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
                  const SlicePlan &, const OptionFlags &options, const DebugContext &debugContext) {
  validate(graph, tensor, offsets, dimensions, sizes, program, options, debugContext, "multiSlice");
  return Call::append(graph, program, debugContext, "multiSlice", [&](Call &call) {
    const Value rows = rowsOf(call, tensor, offsets, dimensions, sizes, options);
    const Value taken = ir::gather(call.read(tensor), rows, dimensions[0]);
    return call.result(ir::moveAxis(taken, dimensions[0], 0)).expand({dimensions[0] + 1});
  });
}

Tensor multiSlice(Graph &graph, const Tensor &tensor, ArrayRef<unsigned> offsets, size_t dimension,
                  program::Sequence &program, const DebugContext &debugContext,
                  const OptionFlags &options) {
  return multiSlice(graph, tensor, constantOffsets(graph, tensor, offsets, dimension, options),
                    {dimension}, {1}, program, {}, options, debugContext);
}

void multiUpdate(Graph &graph, const Tensor &tensor, const Tensor &updates, const Tensor &offsets,
                 const Sizes &dimensions, const Sizes &sizes, program::Sequence &program,
                 const SlicePlan &, const OptionFlags &options, const DebugContext &debugContext) {
  updateRows(graph, tensor, updates, offsets, Combine::Replace, nullptr, dimensions, sizes, program,
             options, debugContext);
}

void multiUpdateAdd(Graph &graph, const Tensor &tensor, const Tensor &updates,
                    const Tensor &offsets, const Tensor &scale, const Sizes &dimensions,
                    const Sizes &sizes, program::Sequence &program, const SlicePlan &,
                    const OptionFlags &options, const DebugContext &debugContext) {
  updateRows(graph, tensor, updates, offsets, Combine::Sum, &scale, dimensions, sizes, program,
             options, debugContext);
}

void multiUpdateAdd(Graph &graph, const Tensor &tensor, const Tensor &updates,
                    ArrayRef<unsigned> offsets, const Tensor &scale, size_t dimension,
                    program::Sequence &program, const DebugContext &debugContext,
                    const OptionFlags &options) {
  multiUpdateAdd(graph, tensor, updates,
                 constantOffsets(graph, tensor, offsets, dimension, options), scale, {dimension},
                 {1}, program, {}, options, debugContext);
}

void multiUpdateMax(Graph &graph, const Tensor &tensor, const Tensor &updates,
                    const Tensor &offsets, const Sizes &dimensions, const Sizes &sizes,
                    program::Sequence &program, const SlicePlan &, const OptionFlags &options,
                    const DebugContext &debugContext) {
  updateRows(graph, tensor, updates, offsets, Combine::Max, nullptr, dimensions, sizes, program,
             options, debugContext);
}

void multiUpdateMul(Graph &graph, const Tensor &tensor, const Tensor &updates,
                    const Tensor &offsets, const Sizes &dimensions, const Sizes &sizes,
                    program::Sequence &program, const SlicePlan &, const OptionFlags &options,
                    const DebugContext &debugContext) {
  updateRows(graph, tensor, updates, offsets, Combine::Product, nullptr, dimensions, sizes, program,
             options, debugContext);
}

Tensor createSliceableTensor(Graph &graph, const Type &type, const Sizes &shape, const Sizes &,
                             const Sizes &, size_t, const DebugContext &debugContext) {
  const GraphState &state = Access::state(graph);
  const mapped::TileRange tiles = longestStretchOf(state);
  const TensorType whole{dtypeOf(type), shapeOf(shape)};
  if (whole.size() == 0 || whole.byteSize() > tiles.count * state.target.tileBytes)
    return graph.addVariable(type, shape, VariableMappingMethod::LINEAR, debugContext);
  Tensor tensor = graph.addVariable(type, shape, debugContext);
  mapAs(state.shared->variables.back(), homeOf(whole, state.target, tiles));
  return tensor;
}

Tensor createSliceableTensorFromSlice(Graph &graph, const Tensor &slice, const Sizes &dimensions,
                                      const Sizes &counts, const DebugContext &debugContext) {
  return createSliceableTensor(graph, slice.elementType(),
                               resized(slice.shape(), dimensions, counts, std::multiplies()),
                               dimensions, {}, 0, debugContext);
}

Tensor createSliceTensor(Graph &graph, const Type &type, const Sizes &shape,
                         const Sizes &dimensions, const Sizes &sizes, size_t count,
                         const SlicePlan &, const OptionFlags &, const DebugContext &debugContext) {
  Sizes own = resized(shape, dimensions, sizes, [](size_t, size_t size) { return size; });
  own.insert(own.begin(), count);
  return graph.addVariable(type, own, VariableMappingMethod::LINEAR, debugContext);
}

} // namespace quadrel::ops
