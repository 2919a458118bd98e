#include "onnx-import/growth/OpenTensors.hpp"

#include "lib/ir/Math.hpp"

namespace quadrel::importer {
namespace {

/// Pads with zeros, or crops.
Value withExtent(Value x, int64_t axis, int64_t extent) {
  return padAxis(x, axis, 0, extent - x.shape()[axis]);
}

Dims concatenatedDims(Lengths &lengths, const std::vector<Tensor> &pieces, int64_t axis) {
  Dims dims = dimsOf(pieces.front());
  for (const Tensor &piece : std::span(pieces).subspan(1)) {
    const Dims its = dimsOf(piece);
    if (its.size() != dims.size())
      lengths.refuse("its inputs differ in rank");
    for (int64_t i = 0; i < std::ssize(dims); ++i) {
      if (i == axis)
        dims[i].size = dims[i].size + its[i].size;
      else
        requireEqual(lengths, dims[i].size, its[i].size);
      dims[i].isZeroPadded &= its[i].isZeroPadded;
    }
  }
  return dims;
}

} // namespace

Dims dimsOf(const Tensor &x) {
  Dims dims = x.dims;
  if (!x.isOpen())
    for (const int64_t extent : x.value.shape())
      dims.push_back({extent});
  return dims;
}

Tensor withDims(Tensor x, Dims dims) {
  if (std::ranges::none_of(dims, &Dim::isOpen))
    dims.clear();
  x.dims = std::move(dims);
  return x;
}

Dims withAnyPadding(Dims dims) {
  for (Dim &dim : dims)
    dim.isZeroPadded = false;
  return dims;
}

Shape extentsOf(Lengths &lengths, const Dims &dims) {
  Shape shape;
  for (const Dim &dim : dims)
    shape.push_back(lengths.extentOf(dim.size));
  checkShape(shape);
  return shape;
}

Dims broadcastDims(Lengths &lengths, const Dims &a, const Dims &b) {
  if (a.size() < b.size())
    return broadcastDims(lengths, b, a);
  Dims dims = withAnyPadding(a);
  for (size_t i = 0; i < b.size(); ++i) {
    Affine &size = dims[a.size() - b.size() + i].size;
    if (size == 1)
      size = b[i].size;
    else if (b[i].size != 1)
      requireEqual(lengths, size, b[i].size);
  }
  return dims;
}

void requireEqual(Lengths &lengths, Affine a, Affine b) {
  if (a != b)
    lengths.refuse("the sizes of its inputs do not agree at every length");
}

Value lengthValue(Lengths &lengths, Affine size) {
  return maximum(ir::convert(lengths.valueOf(size), DType::I32), 1);
}

Value insideAxis(Lengths &lengths, const Tensor &x, int64_t axis) {
  const Value place = ir::iota(*x.value.function, DType::I32, {x.value.shape()[axis]}, 0);
  return alongAxis(less(place, lengthValue(lengths, x.dims[axis].size)), axis, x.value.rank());
}

Value inside(Lengths &lengths, const Tensor &x) {
  std::optional<Value> all;
  for (int64_t axis = 0; axis < x.value.rank(); ++axis)
    if (x.dims[axis].isOpen())
      all = all ? *all & insideAxis(lengths, x, axis) : insideAxis(lengths, x, axis);
  return *all;
}

Tensor fillPadding(Lengths &lengths, const Tensor &x, int64_t axis, double fill) {
  if (!x.isOpen() || !x.dims[axis].isOpen() || (fill == 0 && x.dims[axis].isZeroPadded))
    return x;
  Dims dims = fill == 0 ? x.dims : withAnyPadding(x.dims);
  dims[axis].isZeroPadded = fill == 0;
  // An infinity stands for the least or the greatest value of any type.
  const DType type = x.value.dtype();
  const Scalar element = fill == -infinity ? Scalar::lowest(type) : Scalar::ofReal(type, fill);
  const Value padding = ir::constant(*x.value.function, element);
  return withDims({where(insideAxis(lengths, x, axis), x.value, padding), x.type}, dims);
}

Tensor concatenate(Lengths &lengths, const std::vector<Tensor> &pieces, int64_t axis) {
  const Tensor &first = pieces.front();
  axis = ir::normaliseAxis(axis, first.value.rank());
  Dims dims = std::ranges::any_of(pieces, &Tensor::isOpen) ? concatenatedDims(lengths, pieces, axis)
                                                           : Dims();
  if (dims.empty() || !dims[axis].isOpen()) {
    std::vector<Value> values;
    std::ranges::transform(pieces, std::back_inserter(values), &Tensor::value);
    return withDims({ir::concat(values, axis), first.type}, dims);
  }
  // Each piece overwrites the zeros that pad the one before it.
  Value whole =
      withExtent(fillPadding(lengths, first, axis).value, axis, extentsOf(lengths, dims)[axis]);
  Affine start = dimsOf(first)[axis].size;
  for (const Tensor &piece : std::span(pieces).subspan(1)) {
    whole = ir::dynamicUpdate(whole, fillPadding(lengths, piece, axis).value,
                              ir::convert(lengths.valueOf(start), DType::I32), axis);
    start = start + dimsOf(piece)[axis].size;
  }
  dims[axis].isZeroPadded = true;
  return withDims({whole, first.type}, dims);
}

Tensor sliceBetween(Lengths &lengths, const Tensor &x, int64_t axis, Affine start, Affine end) {
  Dims dims = dimsOf(x);
  dims[axis] = {end - start, dims[axis].isZeroPadded && end == dims[axis].size};
  const int64_t extent = extentsOf(lengths, dims)[axis];
  if (start.varies())
    return withDims({ir::dynamicSlice(x.value, lengths.valueOf(start), axis, extent), x.type},
                    dims);
  const Value rest = padAxis(x.value, axis, -start.offset, 0);
  return withDims({withExtent(rest, axis, extent), x.type}, dims);
}

} // namespace quadrel::importer
