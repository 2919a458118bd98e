// Operators that read sizes, take them, or give the same elements others.

#include "onnx-import/growth/OpenRules.hpp"

#include <numeric>
#include <utility>

namespace quadrel::importer {
namespace {

/// A product of sizes: `factor` times those that vary, each of which is in lowest terms.
struct Product {
  int64_t factor = 1;
  std::vector<Affine> varying;

  explicit Product(std::span<const Dim> dims) {
    for (const auto &[size, isZeroPadded] : dims) {
      const int64_t common = size.varies() ? std::gcd(size.offset, size.slope) : size.offset;
      factor *= common;
      if (size.varies())
        varying.emplace_back(size.offset / common, size.slope / common);
    }
  }

  /// False if the divisor does not divide it at every length.
  bool divide(const Product &divisor) {
    for (const Affine size : divisor.varying) {
      const auto found = std::ranges::find(varying, size);
      if (found == varying.end())
        return false;
      varying.erase(found);
    }
    if (divisor.factor == 0 || factor % divisor.factor != 0)
      return false;
    factor /= divisor.factor;
    return true;
  }

  Affine size(Lengths &lengths) const {
    if (varying.size() > 1)
      lengths.refuse("a size grows with the square of the length");
    return (varying.empty() ? Affine(1) : varying[0]) * factor;
  }
};

Dims dimsIn(Operation &op, size_t input) {
  Dims dims;
  for (const Affine size : op.lengths().sizesIn(op.in(input)))
    dims.push_back({size});
  return dims;
}

Results shapeOf(Operation &op) {
  const Dims dims = dimsOf(op.tensor(0));
  std::vector<Value> sizes;
  for (const int64_t axis : axesOfShape(op))
    sizes.push_back(op.lengths().valueOf(dims[axis].size));
  return sizes.empty() ? indexVector(op.function(), {}) : stack(sizes, 0);
}

Results sizeOfInput(Operation &op) {
  Value product = op.lengths().valueOf(1);
  for (const Dim &dim : dimsOf(op.tensor(0)))
    product = product * op.lengths().valueOf(dim.size);
  return product;
}

/// The open axes, and between them the products of the others. Where two shapes have the same
/// outline, a reshape at the capacity keeps the padding apart.
std::vector<Affine> outlineOf(const Dims &dims) {
  std::vector<Affine> outline{1};
  for (const Dim &dim : dims) {
    if (dim.isOpen())
      outline.insert(outline.end(), {dim.size, 1});
    else
      outline.back() = outline.back() * dim.size.offset;
  }
  return outline;
}

/// Where each element of `to` lies in `from`, flattened with its padding.
Value sourcesOfReshape(Lengths &lengths, const Tensor &from, const Dims &to) {
  const Shape shape = extentsOf(lengths, to);
  Value number = lengths.valueOf(0);
  for (int64_t axis = 0; axis < std::ssize(to); ++axis)
    number = (number * lengths.valueOf(to[axis].size)) +
             ir::iota(*number.function, DType::I64, shape, axis);
  const Shape strides = rowMajorStrides(from.value.shape());
  Value source = lengths.valueOf(0);
  for (int64_t axis = from.value.rank() - 1; axis >= 0; --axis) {
    const Value size = lengths.valueOf(from.dims[axis].size);
    source = source + ((number % size) * strides[axis]);
    number = number / size;
  }
  return source;
}

Tensor reshapeTo(Lengths &lengths, const Tensor &x, Dims dims) {
  const Shape shape = extentsOf(lengths, dims);
  if (Product rest(x.dims); !rest.divide(Product(dims)) || rest.size(lengths) != 1)
    lengths.refuse("the shape does not fit its input at every length");
  dims = withAnyPadding(dims);
  if (outlineOf(x.dims) != outlineOf(dims)) {
    const Value sources = sourcesOfReshape(lengths, x, dims);
    return withDims({ir::take(flatten(x.value), sources, 0), x.type}, dims);
  }
  auto next = dims.begin();
  for (const Dim &dim : x.dims)
    if (dim.isOpen()) {
      next = std::find_if(next, dims.end(), std::mem_fn(&Dim::isOpen));
      *next++ = dim;
    }
  return withDims({ir::reshape(x.value, shape), x.type}, dims);
}

Results reshape(Operation &op) {
  requireClosedInputs(op, 1);
  const Tensor x = op.tensor(0);
  Dims dims = dimsIn(op, 1);
  for (size_t axis = 0; axis < std::min(dims.size(), x.dims.size()); ++axis)
    if (dims[axis].size == 0 && !op.flag("allowzero"))
      dims[axis] = x.dims[axis];
  if (const auto inferred = std::ranges::find(dims, Affine(-1), &Dim::size);
      inferred != dims.end()) {
    inferred->size = 1;
    // Checked first, so that their product cannot overflow.
    extentsOf(op.lengths(), dims);
    if (Product rest(x.dims); rest.divide(Product(dims)))
      inferred->size = rest.size(op.lengths());
  }
  return reshapeTo(op.lengths(), x, dims);
}

Results flattenAt(Operation &op) {
  const Tensor x = op.tensor(0);
  const int64_t rank = x.value.rank();
  const int64_t axis = op.integer("axis") == rank ? rank : op.axis(rank);
  const std::span dims(x.dims);
  return reshapeTo(op.lengths(), x,
                   {{Product(dims.first(axis)).size(op.lengths())},
                    {Product(dims.subspan(axis)).size(op.lengths())}});
}

Results squeezeAxes(Operation &op) {
  requireClosedInputs(op, 1);
  const Tensor x = op.tensor(0);
  const Axes axes = normaliseAxes(op.attributeOrInput("axes", 1).value_or(Axes()), x.value.rank());
  requireClosedAxes(op, x.dims, axes);
  Dims dims;
  for (int64_t axis = 0; axis < x.value.rank(); ++axis)
    if (axes.empty() ? !op.lengths().guard().isEqual(x.dims[axis].size, 1)
                     : std::ranges::count(axes, axis) == 0)
      dims.push_back(x.dims[axis]);
  return reshapeTo(op.lengths(), x, dims);
}

Results unsqueezeAxes(Operation &op) {
  requireClosedInputs(op, 1);
  Dims dims = dimsOf(op.tensor(0));
  Axes axes = op.attributeOrInput("axes", 1).value_or(Axes());
  axes = normaliseAxes(axes, std::ssize(dims) + std::ssize(axes));
  std::ranges::sort(axes);
  for (const int64_t axis : axes)
    dims.insert(dims.begin() + axis, {1});
  return usualResult(op, dims);
}

Results transpose(Operation &op) {
  const Tensor x = op.tensor(0);
  Dims dims(x.dims.rbegin(), x.dims.rend());
  const Axes permutation = normaliseAxes(op.integers("perm", Axes()), x.value.rank());
  std::ranges::transform(permutation, dims.begin(), [&](int64_t axis) { return x.dims[axis]; });
  return usualResult(op, dims);
}

Results expand(Operation &op) {
  requireClosedInputs(op, 1);
  const Tensor x = op.tensor(0);
  Dims dims = broadcastDims(op.lengths(), dimsOf(x), dimsIn(op, 1));
  for (size_t i = 0; i < x.dims.size(); ++i)
    if (x.dims[i].isOpen())
      dims[dims.size() - x.dims.size() + i] = x.dims[i];
  return withDims({ir::broadcast(x.value, extentsOf(op.lengths(), dims)), x.type}, dims);
}

Results tile(Operation &op) {
  requireClosedInputs(op, 1);
  Dims dims = dimsOf(op.tensor(0));
  const Axes repeats = op.knownIntegers(1);
  const Tensor y = usualResult(op, {});
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis)
    if (repeats[axis] != 1) {
      requireClosedAxes(op, dims, {axis});
      dims[axis] = {y.value.shape()[axis]};
    }
  return withDims(y, dims);
}

Results constantOfShape(Operation &op) {
  requireClosedInputs(op, 0);
  const Dims dims = dimsIn(op, 0);
  op.replace(0, indexVector(op.function(), extentsOf(op.lengths(), dims)));
  return usualResult(op, dims);
}

Results range(Operation &op) {
  requireClosedInputs(op, 0);
  Lengths &lengths = op.lengths();
  const auto term = [&](size_t input) {
    const Affine value = lengths.sizesIn(op.scalar(input))[0];
    if (!std::in_range<std::int32_t>(value.offset))
      lengths.refuse("it counts too far");
    return value;
  };
  const int64_t delta = term(2).offset;
  if (delta == 0 || term(2).varies())
    lengths.refuse("its step is 0, or depends on the length");
  const Affine span = lengths.guard().max(0, delta > 0 ? term(1) - term(0) : term(0) - term(1));
  if (span.varies() && std::abs(delta) != 1)
    lengths.refuse("it counts in steps other than 1 to a limit that varies with the length");
  const Dims dims{{span.varies() ? span : ceilDiv(span.offset, std::abs(delta))}};
  const Value start = op.scalar(0);
  const Value steps =
      scaled(ir::iota(op.function(), start.dtype(), extentsOf(lengths, dims), 0), delta);
  return withDims(term(0) == 0 ? steps : steps + start, dims);
}

} // namespace

Rules openShapeRules() {
  return {
      {"ConstantOfShape", constantOfShape},
      {"Expand", expand},
      {"Flatten", flattenAt},
      {"Range", range},
      {"Reshape", reshape},
      {"Shape", shapeOf},
      {"Size", sizeOfInput},
      {"Squeeze", squeezeAxes},
      {"Tile", tile},
      {"Transpose", transpose},
      {"Unsqueeze", unsqueezeAxes},
  };
}

} // namespace quadrel::importer
