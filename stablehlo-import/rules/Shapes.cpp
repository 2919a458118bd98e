// Constants, and ops that move elements in a way that the shapes alone decide.
#include "stablehlo-import/rules/Rules.hpp"

#include <algorithm>

namespace quadrel::stablehlo {
namespace {

using namespace ir;

Values literal(Site &site) {
  const auto *tensor = std::get_if<Attribute::Tensor>(&site.attribute("value").value);
  if (tensor == nullptr)
    fail("expected a tensor as its value");
  return {site.importer.constant(*tensor)};
}

Values count(Site &site) {
  const int64_t axis = site.axis("iota_dimension", std::ssize(site.shape()));
  return {iota(site.function(), site.dtype(), site.shape(), axis)};
}

Values broadcastInDim(Site &site) {
  const Value x = site.in(0);
  const Axes places = site.axes("broadcast_dimensions", std::ssize(site.shape()));
  checkOnePerAxis("broadcast_in_dim", x, places, "dimensions");
  Axes order = axisRange(0, x.rank());
  std::ranges::sort(order, {}, [&](int64_t axis) { return places[axis]; });
  Shape aligned(site.shape().size(), 1);
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    aligned[places[axis]] = x.shape()[axis];
  return {broadcast(reshape(transpose(x, order), aligned), site.shape())};
}

Values reverse(Site &site) {
  Value x = site.in(0);
  for (const int64_t axis : site.axes("dimensions", x.rank()))
    x = flip(x, axis);
  return {x};
}

Values staticSlice(Site &site) {
  const Value x = site.in(0);
  return {slice(x, site.integers("start_indices", x.rank()), site.shape(),
                site.integers("strides", x.rank(), 1))};
}

Values padding(Site &site) {
  const int64_t rank = site.in(0).rank();
  return {padWith(site.in(0), site.in(1), site.integers("edge_padding_low", rank),
                  site.integers("edge_padding_high", rank),
                  site.integers("interior_padding", rank, 0))};
}

Values dimensionSize(Site &site) {
  const Value x = site.in(0);
  return {filled(site.function(), site.dtype(), {}, x.shape()[site.axis("dimension", x.rank())])};
}

Value padWithConstant(Value x, Scalar value, const Axes &low, Axes high, const Axes &between) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (between[axis] < 0)
      fail("expected no negative interior padding, found {}", between[axis]);
    if (between[axis] == 0 || x.shape()[axis] <= 1)
      continue;
    // Each element gains its gap, and the last one's is cropped.
    const Axes none(x.rank() + 1);
    x = pad(unsqueeze(x, axis + 1), none, withExtent(none, axis + 1, between[axis]), value);
    x = reshape(x, spliced(x.shape(), axis, axis + 2, {sizeOfAxes(x.shape(), axis, axis + 2)}));
    high[axis] -= between[axis];
  }
  return pad(x, low, high, value);
}

} // namespace

Value padWith(Value x, Value value, const Axes &low, const Axes &high, const Axes &between) {
  expectShape(value, {}, "the padding value");
  if (const std::optional<Scalar> known = splatOf(value))
    return padWithConstant(x, *known, low, high, between);
  const Value inside = filled(*x.function, DType::Bool, x.shape(), 1);
  return select(padWithConstant(inside, {DType::Bool}, low, high, between),
                padWithConstant(x, {x.dtype()}, low, high, between), value);
}

Rules shapeRules() {
  return {
      {"broadcast",
       {[](Site &site) -> Values { return {broadcast(site.in(0), site.shape())}; }, false}},
      {"broadcast_in_dim", {broadcastInDim, false}},
      {"concatenate",
       {[](Site &site) -> Values { return {concat(site.inputs(), site.integer("dimension"))}; },
        false}},
      {"constant", {literal, false}},
      {"get_dimension_size", {dimensionSize}},
      {"iota", {count}},
      {"pad", {padding, false}},
      {"reshape",
       {[](Site &site) -> Values { return {reshape(site.in(0), site.shape())}; }, false}},
      {"reverse", {reverse, false}},
      // Its result has a static size, or the program would have been refused.
      {"set_dimension_size", {[](Site &site) { return site.inputs(0, 1); }, false}},
      {"slice", {staticSlice, false}},
      {"transpose",
       {[](Site &site) -> Values { return {transpose(site.in(0), site.integers("permutation"))}; },
        false}},
  };
}

} // namespace quadrel::stablehlo
