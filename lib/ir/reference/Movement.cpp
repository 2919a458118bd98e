// Primitives that place elements without arithmetic.
#include "lib/ir/reference/Primitives.hpp"
#include "lib/support/Elements.hpp"
#include "lib/support/Strided.hpp"

#include <cstring>
#include <numeric>

namespace quadrel::ir::reference {
namespace {

/// Copies `piece` into `whole`, with its first element at `corner`.
void place(const ArrayView &piece, Array &whole, const Axes &corner) {
  const Shape strides = rowMajorStrides(whole.shape());
  const int64_t bytes = sizeOf(whole.type());
  const int64_t offset =
      std::inner_product(corner.begin(), corner.end(), strides.begin(), int64_t{0});
  copyStrided(piece.shape, bytes, piece.at(0), piece.strides, whole.data() + (offset * bytes),
              strides);
}

} // namespace

ArrayView compute(const Constant &op, const Views &, const TensorType &) {
  return op.weight->array();
}

ArrayView compute(const Iota &, const Views &, const TensorType &result) {
  Array array(result.dtype, result.shape);
  const int64_t bytes = sizeOf(result.dtype);
  for (int64_t i = 0, count = array.size(); i < count; ++i)
    storeElements(result.dtype, &i, 1, array.data() + (i * bytes));
  return array;
}

ArrayView compute(const Reshape &, const Views &operands, const TensorType &result) {
  return operands[0].dense().viewAs(result.dtype, result.shape);
}

ArrayView compute(const Transpose &op, const Views &operands, const TensorType &result) {
  ArrayView view = operands[0];
  view.shape = result.shape;
  for (int64_t axis = 0; axis < result.rank(); ++axis)
    view.strides[axis] = operands[0].strides[op.permutation[axis]];
  return view;
}

ArrayView compute(const Broadcast &, const Views &operands, const TensorType &result) {
  ArrayView view = operands[0];
  for (int64_t axis = 0; axis < result.rank(); ++axis)
    if (view.shape[axis] == 1)
      view.strides[axis] = 0;
  view.shape = result.shape;
  return view;
}

ArrayView compute(const Slice &op, const Views &operands, const TensorType &result) {
  ArrayView view = operands[0];
  view.shape = result.shape;
  for (int64_t axis = 0; axis < result.rank(); ++axis) {
    view.offset += op.starts[axis] * view.strides[axis];
    view.strides[axis] *= op.steps[axis];
  }
  return view;
}

ArrayView compute(const Pad &op, const Views &operands, const TensorType &result) {
  Array array(result.dtype, result.shape);
  if (op.value.bits != 0)
    copyStrided({array.size()}, sizeOf(result.dtype),
                reinterpret_cast<const std::byte *>(&op.value.bits), {0}, array.data(), {1});
  place(operands[0], array, op.low);
  return array;
}

ArrayView compute(const Concat &op, const Views &operands, const TensorType &result) {
  Array array(result.dtype, result.shape);
  Axes corner(result.rank());
  for (const ArrayView &piece : operands) {
    place(piece, array, corner);
    corner[op.axis] += piece.shape[op.axis];
  }
  return array;
}

ArrayView compute(const Gather &op, const Views &operands, const TensorType &result) {
  const ArrayView &data = operands[0];
  const ArrayView &indices = operands[1];
  Array array(result.dtype, result.shape);
  const int64_t bytes = sizeOf(result.dtype);
  Axes offAxis = data.strides;
  offAxis[op.axis] = 0;
  std::byte *to = array.data();
  std::vector<int64_t> chosen;
  forEachRun(result.shape, {offAxis, indices.strides}, [&](const StridedRun &run) {
    chosen.resize(run.count);
    loadElements(indices.dtype(), indices.at(run.offsets[1]), run.strides[1], run.count,
                 chosen.data());
    const std::byte *from = data.at(run.offsets[0]);
    for (int64_t i = 0; i < run.count; ++i, to += bytes)
      if (chosen[i] >= 0 && chosen[i] < data.shape[op.axis])
        std::memcpy(to,
                    from + (((i * run.strides[0]) + (chosen[i] * data.strides[op.axis])) * bytes),
                    bytes);
  });
  return array;
}

} // namespace quadrel::ir::reference
