// Matrix products and convolutions.
#include "lib/ir/lowerings/TransposedConvolution.hpp"
#include "stablehlo-import/rules/Rules.hpp"

#include <algorithm>

namespace quadrel::stablehlo {
namespace {

using namespace ir;

/// The type in which a product is summed: its result's, unless that would lose what an operand
/// holds.
DType workingType(const Site &site) {
  const DType result = site.dtype();
  DType type = result == DType::Bool ? DType::I32 : result;
  for (const size_t operand : {0, 1}) {
    const DType own = site.in(operand).dtype();
    if (isFloat(own) && own != type && (!isFloat(type) || sizeOf(own) >= sizeOf(type)))
      type = own == DType::F64 ? own : DType::F32;
  }
  return type;
}

/// A device may round the operands of an f32 product to TF32, unless its name ends in ":f32". Those
/// are the ones that ask for more precision, and the ones that are too small to gain by it.
void markIfExact(const Site &site, DType type, int64_t depth) {
  constexpr double leastToGain = 1 << 22;
  const auto *precisions = std::get_if<Attribute::List>(&site.attribute("precision_config").value);
  const auto isRaised = [](const Attribute *precision) {
    const auto *level = std::get_if<int64_t>(&precision->value);
    return level != nullptr && *level > 0;
  };
  const Attribute *algorithm = site.op.find("num_primitive_operations");
  if (type == DType::F32 &&
      (static_cast<double>(elementCount(site.shape())) * depth < leastToGain ||
       (precisions != nullptr && std::ranges::any_of(*precisions, isRaised)) ||
       (algorithm != nullptr && std::holds_alternative<int64_t>(algorithm->value))))
    site.function().setSource(site.function().source() + ":f32");
}

/// One operand of a general product.
struct Factor {
  Factor(Value value, Axes batch, Axes depth)
      : value(value), batch(std::move(batch)), depth(std::move(depth)),
        free(otherAxes(spliced(this->batch, 0, 0, this->depth), value.rank())) {}

  Shape extents(const Axes &axes) const { return pickedFrom(value.shape(), axes); }

  /// As [batch..., rows..., columns]. `merges` makes the rows one axis too.
  Value asMatrix(const Axes &rows, const Axes &columns, bool merges) const {
    Shape shape = merges ? Shape{elementCount(extents(rows))} : extents(rows);
    shape.push_back(elementCount(extents(columns)));
    return reshape(transpose(value, spliced(spliced(columns, 0, 0, rows), 0, 0, batch)),
                   spliced(shape, 0, 0, extents(batch)));
  }

  Value value;
  Axes batch;
  Axes depth;
  Axes free;
};

/// [batch..., a's free axes..., b's free axes...].
Value contract(const Factor &a, const Factor &b) {
  const bool merges = !a.batch.empty() || a.free.empty();
  const Value product =
      matmul(a.asMatrix(a.free, a.depth, merges), b.asMatrix(b.depth, b.free, true));
  return reshape(product, spliced(spliced(b.extents(b.free), 0, 0, a.extents(a.free)), 0, 0,
                                  a.extents(a.batch)));
}

/// Whether to multiply the right operand by the left. An einsum, and a weight's gradient, are often
/// a product followed by a transpose, which the other order spares.
bool prefersSwap(const Site &site, const Factor &a, const Factor &b) {
  if (a.free.empty() || b.free.empty())
    return false;
  const Attribute *order = site.next.name == "transpose" && site.next.operands == site.op.results
                               ? site.next.find("permutation")
                               : nullptr;
  if (const Axes axes = order != nullptr ? integersOf(*order, "permutation") : Axes();
      !axes.empty()) {
    const int64_t last = axes.back() - std::ssize(a.batch);
    return last >= 0 && last < std::ssize(a.free);
  }
  return false;
}

Values product(Site &site, const Axes &leftBatch, const Axes &leftDepth, const Axes &rightBatch,
               const Axes &rightDepth) {
  const DType type = workingType(site);
  const Factor a(convert(site.in(0), type), leftBatch, leftDepth);
  const Factor b(convert(site.in(1), type), rightBatch, rightDepth);
  normaliseAxes(spliced(a.batch, 0, 0, a.depth), a.value.rank());
  normaliseAxes(spliced(b.batch, 0, 0, b.depth), b.value.rank());
  if (a.extents(a.batch) != b.extents(b.batch) || a.extents(a.depth) != b.extents(b.depth))
    fail("cannot multiply {} by {} along those dimensions", toString(a.value.shape()),
         toString(b.value.shape()));
  markIfExact(site, type, elementCount(a.extents(a.depth)));
  if (!prefersSwap(site, a, b))
    return {convert(contract(a, b), site.dtype())};
  const Value swapped = convert(contract(b, a), site.dtype());
  Axes order = axisRange(0, swapped.rank());
  std::rotate(order.begin() + std::ssize(a.batch), order.end() - std::ssize(a.free), order.end());
  return {transpose(swapped, order)};
}

Values dotGeneral(Site &site) {
  if (site.inputs().size() > 2)
    fail<Unsupported>("Quadrel lacks products with block scales or sparsity");
  const int64_t left = site.in(0).rank();
  const int64_t right = site.in(1).rank();
  return product(site, site.axes("lhs_batching_dimensions", left),
                 site.axes("lhs_contracting_dimensions", left),
                 site.axes("rhs_batching_dimensions", right),
                 site.axes("rhs_contracting_dimensions", right));
}

Values dot(Site &site) {
  return product(site, {}, {normaliseAxis(-1, site.in(0).rank())}, {},
                 {normaliseAxis(0, site.in(1).rank())});
}

/// The order that puts a convolution's tensor as the primitive has it.
Axes layoutOf(const Site &site, std::string_view first, std::string_view spatial,
              std::string_view last) {
  Axes order = site.integers(spatial);
  order.insert(order.begin(), site.integer(first));
  order.push_back(site.integer(last));
  return normaliseAxes(order, std::ssize(order));
}

/// Splits an axis into `groups` and the rest, and makes the groups the major part of another axis.
Value moveGroups(Value x, int64_t groups, int64_t from, int64_t to) {
  const Shape &shape = x.shape();
  if (groups < 1 || shape[from] % groups != 0)
    fail("axis {} of {} does not divide into {} groups", from, toString(shape), groups);
  const Value moved = moveAxis(
      reshape(x, spliced(shape, from, from + 1, {groups, shape[from] / groups})), from, to);
  return reshape(moved,
                 spliced(moved.shape(), to, to + 2, {sizeOfAxes(moved.shape(), to, to + 2)}));
}

/// A convolution of an input with gaps is the transpose of one with strides, which multiplies no
/// gaps.
Value convolveWithGaps(Value x, Value weights, std::vector<Window> sliding, int64_t groups,
                       const Axes &spacings, const Shape &extents) {
  for (int64_t axis = 0; axis < std::ssize(sliding); ++axis) {
    Window &window = sliding[axis];
    window = {window.size, spacings[axis], window.dilation, window.span() - 1 - window.padLow};
    weights = flip(weights, 1 + axis);
  }
  // From [G * O, window..., C] to [G * C, window..., O].
  const int64_t last = weights.rank() - 1;
  Axes order = axisRange(0, weights.rank());
  std::swap(order.front(), order.back());
  return convolveBack(x, transpose(moveGroups(weights, groups, 0, last), order), sliding, groups,
                      extents);
}

Values convolution(Site &site) {
  const DType type = workingType(site);
  Value x = transpose(convert(site.in(0), type),
                      layoutOf(site, "input_batch_dimension", "input_spatial_dimensions",
                               "input_feature_dimension"));
  Value weights =
      transpose(convert(site.in(1), type),
                layoutOf(site, "kernel_output_feature_dimension", "kernel_spatial_dimensions",
                         "kernel_input_feature_dimension"));
  const Axes layout = layoutOf(site, "output_batch_dimension", "output_spatial_dimensions",
                               "output_feature_dimension");
  checkOnePerAxis("convolution", x, weights.shape(), "axes of the kernel");
  checkOnePerAxis("convolution", x, layout, "output dimensions");
  checkOnePerAxis("convolution", x, site.shape(), "axes of the result");
  if (x.type().size() == 0 || weights.type().size() == 0)
    return {filled(site.function(), site.dtype(), site.shape(), 0)};
  markIfExact(site, type, weights.type().size() / weights.shape()[0]);

  const int64_t axes = x.rank() - 2;
  int64_t groups = site.integer("feature_group_count");
  if (const int64_t batchGroups = site.integer("batch_group_count"); batchGroups != 1) {
    x = moveGroups(x, batchGroups, 0, axes + 1);
    groups = batchGroups;
  }
  if (groups < 1 || groups > x.shape().back() ||
      weights.shape().back() != x.shape().back() / groups)
    fail("a kernel of {} does not suit {} channels in {} groups", toString(site.in(1).shape()),
         x.shape().back(), groups);
  const Axes reversals = site.integers("window_reversal", axes, 0);
  for (int64_t axis = 0; axis < axes; ++axis)
    weights = reversals[axis] != 0 ? flip(weights, 1 + axis) : weights;
  const Shape shape = pickedFrom(site.shape(), layout);
  const std::vector<Window> sliding =
      slidingOf(site, {weights.shape().begin() + 1, weights.shape().end() - 1}, "rhs_dilation");
  const Axes spacings = site.integers("lhs_dilation", axes, 1);
  if (std::ranges::any_of(spacings, [](int64_t step) { return step < 1 || step > INT32_MAX; }))
    fail("an input cannot be dilated by {}", toString(spacings));

  Value y;
  if (axes == 0) {
    y = reshape(convolve(unsqueeze(x, 1), unsqueeze(weights, 1), {Window()}, groups), shape);
  } else if (spacings != Axes(axes, 1) && axes <= 3 &&
             std::ranges::count(sliding, 1, &Window::stride) == axes) {
    checkWindow("convolution", x, sliding);
    y = convolveWithGaps(x, weights, sliding, groups, spacings,
                         {shape.begin() + 1, shape.end() - 1});
  } else {
    Axes gaps(x.rank());
    for (int64_t axis = 0; axis < axes; ++axis)
      gaps[1 + axis] = spacings[axis] - 1;
    y = convolve(padWith(x, scalarLike(x, 0), Axes(x.rank()), Axes(x.rank()), gaps), weights,
                 sliding, groups);
  }
  Axes back(layout.size());
  for (int64_t axis = 0; axis < y.rank(); ++axis)
    back[layout[axis]] = axis;
  return {transpose(convert(y, site.dtype()), back)};
}

} // namespace

Rules productRules() {
  return {{"convolution", {convolution}}, {"dot", {dot}}, {"dot_general", {dotGeneral}}};
}

} // namespace quadrel::stablehlo
