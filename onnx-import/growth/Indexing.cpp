// Gathers and scatters. An index is checked against the size of its axis, not the extent, and an
// index in the padding is not checked at all.

#include "onnx-import/rules/Indexing.hpp"
#include "onnx-import/growth/OpenRules.hpp"

namespace quadrel::importer {
namespace {

/// The least of the segment's lengths at which an element is not padding.
int64_t firstLengthOf(const Guard &guard, const Tensor &x, int64_t element) {
  int64_t length = guard.least;
  for (int64_t axis = std::ssize(x.dims) - 1; axis >= 0; --axis) {
    const int64_t extent = x.value.shape()[axis];
    if (const Affine size = x.dims[axis].size; size.varies())
      length = std::max(length, ceilDiv((element % extent) + 1 - size.offset, size.slope));
    element /= extent;
  }
  return length;
}

/// Whether they are constants that lie in [0, rows) at every length, as a Range over the keys does.
bool areAlwaysInRange(Operation &op, const Tensor &indices, Affine rows) {
  const std::optional<Axes> known = indicesOnHost(op.builder(), indices.value);
  if (!known)
    return false;
  const Axes &elements = *known;
  const Guard &guard = op.lengths().guard();
  for (int64_t i = 0; i < std::ssize(elements); ++i)
    if (const int64_t length = firstLengthOf(guard, indices, i);
        length <= guard.most && (elements[i] < 0 || elements[i] >= rows.at(length)))
      return false;
  return true;
}

/// As checkedIndices(), in i64. Those in the padding stay as they are, since the primitives take
/// any index.
Value checkedOpenIndices(Operation &op, const Tensor &indices, Affine rows) {
  if (!isInteger(indices.type))
    fail("expected integer indices, found {}", toString(indices.type));
  if (!indices.isOpen() && !rows.varies())
    return ir::convert(checkedIndices(op.builder(), indices.value, rows.offset), DType::I64);
  const Value wide = ir::convert(indices.value, DType::I64);
  if (areAlwaysInRange(op, indices, rows) ||
      (!indices.isOpen() && op.lengths().arePositionsBelow(wide, rows)))
    return wide;
  const Value size = op.lengths().valueOf(rows);
  const Value bad = less(wide, -size) | atMost(size, wide);
  op.builder().faultIf(
      indices.isOpen() ? bad & inside(op.lengths(), indices) : bad,
      rows.varies() ? "an index is out of range for an axis that varies with the length"
                    : fmt::format("an index is out of range for an axis of size {}", rows.offset));
  return where(less(wide, 0), wide + size, wide);
}

/// Axes [first, last) of `dims`, replaced by the axes of some indices.
Dims splicedDims(Dims dims, int64_t first, int64_t last, const Dims &indices) {
  const Dims middle = withAnyPadding(indices);
  dims.insert(dims.erase(dims.begin() + first, dims.begin() + last), middle.begin(), middle.end());
  return dims;
}

Results gather(Operation &op) {
  const Tensor data = op.tensor(0);
  const Tensor indices = op.tensor(1);
  const Dims dims = dimsOf(data);
  const int64_t axis = op.axis(data.value.rank());
  const Dims result = splicedDims(dims, axis, axis + 1, dimsOf(indices));
  // Any table has a row 0, so such padding can be checked and looked up like the rest.
  const auto isHarmless = [](const Dim &dim) { return !dim.isOpen() || dim.isZeroPadded; };
  if (!dims[axis].isOpen() && std::ranges::all_of(indices.dims, isHarmless))
    return usualResult(op, result);
  const Value places = checkedOpenIndices(op, indices, dims[axis].size);
  return withDims({ir::take(data.value, places, axis), data.type}, result);
}

/// Its words, their types, its mask and its positions are all [batch, position].
Results embedNorm(Operation &op) {
  const Dims words = withAnyPadding(dimsOf(op.tensorOfRank(0, 2)));
  requireClosedAxes(op, words, {0});
  for (size_t input = 0; input < op.inputCount(); ++input) {
    if (!op.has(input))
      continue;
    const Tensor x = op.tensor(input);
    const bool isTable = input >= 2 && input <= 6;
    requireClosedAxes(op, dimsOf(x), isTable ? axisRange(0, x.value.rank()) : Axes{0});
    if (!isTable) {
      requireEqual(op.lengths(), dimsOf(op.tensorOfRank(input, 2))[1].size, words[1].size);
      op.replace(input, fillPadding(op.lengths(), x, 1));
    }
  }
  Results results = usualResults(op);
  for (Item *item : {&results.items.front(), &results.items.back()}) {
    const Tensor y = item->tensors[0];
    *item = withDims(y, {words[0], words[1], {y.value.shape()[2]}});
  }
  return results;
}

Results gatherElements(Operation &op) {
  const Tensor indices = op.tensor(1);
  const Dims from = dimsOf(op.tensor(0));
  const Dims dims = withAnyPadding(dimsOf(indices));
  const Value data = op.in(0, indices.value.rank());
  const int64_t axis = op.axis(data.rank());
  for (int64_t other = 0; other < data.rank(); ++other)
    if (other != axis)
      requireEqual(op.lengths(), from[other].size, dims[other].size);
  return withDims(ir::gather(data, checkedOpenIndices(op, indices, from[axis].size), axis), dims);
}

/// How GatherND and ScatterND address data: as [rows, columns], by a row for each tuple.
struct Addressing {
  Shape data;
  Tensor rows;
  /// The sizes of what is addressed.
  Dims selection;
};

Addressing address(Operation &op) {
  const Tensor data = op.tensor(0);
  const Value tuples = op.inOfRankAtLeast(1, 1);
  const Dims dims = dimsOf(data);
  Dims outer = dimsOf(op.tensor(1));
  requireClosedAxes(op, outer, {-1});
  outer.pop_back();
  const int64_t depth = tuples.shape().back();
  if (depth < 1 || depth > data.value.rank() || op.integer("batch_dims", 0) != 0)
    op.lengths().refuse("it has batch axes, or its indices do not fit its data");
  const Shape &shape = data.value.shape();
  std::optional<Value> rows;
  for (int64_t axis = 0; axis < depth; ++axis) {
    const Value index =
        checkedOpenIndices(op, withDims(pick(tuples, -1, axis), outer), dims[axis].size);
    rows = rows ? (*rows * shape[axis]) + index : index;
  }
  return {{sizeOfAxes(shape, 0, depth), sizeOfAxes(shape, depth, data.value.rank())},
          withDims(*rows, withAnyPadding(outer)),
          splicedDims(dims, 0, depth, outer)};
}

Results gatherNd(Operation &op) {
  const Tensor data = op.tensor(0);
  const Addressing at = address(op);
  const Value found = ir::take(ir::reshape(data.value, at.data), at.rows.value, 0);
  return withDims({ir::reshape(found, extentsOf(op.lengths(), at.selection)), data.type},
                  at.selection);
}

Results scatterNd(Operation &op) {
  if (op.text("reduction", "none") != "none")
    op.lengths().refuse("it has a reduction, and a size that varies with the length");
  const Value data = op.in(0);
  const Addressing at = address(op);
  expectShape(op.in(2), extentsOf(op.lengths(), at.selection), "the updates");
  const Dims updates = dimsOf(op.tensor(2));
  for (size_t axis = 0; axis < updates.size(); ++axis)
    requireEqual(op.lengths(), updates[axis].size, at.selection[axis].size);
  // A scatter skips an index that is out of range.
  const Value rows =
      at.rows.isOpen() ? where(inside(op.lengths(), at.rows), at.rows.value, -1) : at.rows.value;
  const int64_t count = rows.type().size();
  const Value result = ir::scatter(ir::reshape(data, at.data), ir::reshape(rows, {count, 1}),
                                   ir::reshape(op.in(2), {count, at.data[1]}), 0, Combine::Replace);
  return withDims(ir::reshape(result, data.shape()), withAnyPadding(dimsOf(op.tensor(0))));
}

} // namespace

Rules openIndexingRules() {
  return {{"Gather", gather},
          {"GatherElements", gatherElements},
          {"GatherND", gatherNd},
          {"ScatterND", scatterNd},
          {"com.microsoft.EmbedLayerNormalization", embedNorm}};
}

} // namespace quadrel::importer
