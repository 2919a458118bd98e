// Operators that cut, join and pad.

#include "onnx-import/Limits.hpp"
#include "onnx-import/growth/OpenRules.hpp"

namespace quadrel::importer {
namespace {

Results concat(Operation &op) {
  std::vector<Tensor> pieces;
  pieces.reserve(op.inputCount());
  for (size_t i = 0; i < op.inputCount(); ++i)
    pieces.push_back(op.tensor(i));
  const auto isEmpty = [](const Tensor &piece) { return piece.value.type().size() == 0; };
  if (!std::ranges::all_of(pieces, isEmpty))
    std::erase_if(pieces, isEmpty);
  return concatenate(op.lengths(), pieces, op.integer("axis"));
}

/// `y`, whose open axes are `dims`', and whose other axes are as they have come out.
Tensor withOpenAxesOf(const Tensor &y, Dims dims) {
  for (size_t axis = 0; axis < dims.size(); ++axis)
    if (!dims[axis].isOpen())
      dims[axis] = {y.value.shape()[axis]};
  return withDims(y, std::move(dims));
}

Results split(Operation &op) {
  requireClosedInputs(op, 1);
  const Dims dims = dimsOf(op.tensor(0));
  requireClosedAxes(op, dims, {op.axis(std::ssize(dims))});
  Results results = usualResults(op);
  for (Item &item : results.items)
    item = withOpenAxesOf(item.tensors[0], dims);
  return results;
}

std::vector<Affine> boundsOf(Operation &op, std::string_view name, size_t input) {
  if (op.has(input))
    return op.lengths().sizesIn(op.in(input));
  const Axes bounds = op.integers(name, Axes());
  return {bounds.begin(), bounds.end()};
}

/// A start or an end, as a position from 0 to `size`.
Affine clampBound(Guard &guard, Affine bound, Affine size) {
  bound.offset = std::clamp(bound.offset, -limits::elements, limits::elements);
  return guard.isAtMost(0, bound) ? guard.min(bound, size) : guard.max(bound + size, 0);
}

/// Cuts the axes that have to do with the length, and leaves the others to the usual rule.
Results slice(Operation &op) {
  requireClosedInputs(op, 1);
  Lengths &lengths = op.lengths();
  Tensor x = op.tensor(0);
  const std::vector<Affine> starts = boundsOf(op, "starts", 1);
  const std::vector<Affine> ends = boundsOf(op, "ends", 2);
  const Axes axes = normaliseAxes(
      op.attributeOrInput("axes", 3).value_or(axisRange(0, std::ssize(starts))), x.value.rank());
  const Axes steps = op.has(4) ? op.knownIntegers(4) : Axes(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    fail("expected as many starts, ends, axes and steps");
  Axes otherStarts(axes.size(), 0);
  Axes otherEnds(axes.size(), INT64_MAX);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Affine size = dimsOf(x)[axes[i]].size;
    if (!size.varies() && !starts[i].varies() && !ends[i].varies()) {
      otherStarts[i] = starts[i].offset;
      otherEnds[i] = ends[i].offset;
      continue;
    }
    if (steps[i] != 1)
      lengths.refuse("it takes steps other than 1 between bounds that depend on the length");
    const Affine start = clampBound(lengths.guard(), starts[i], size);
    const Affine end = clampBound(lengths.guard(), ends[i], size);
    const bool isEmpty = lengths.guard().isAtMost(end, start);
    x = sliceBetween(lengths, x, axes[i], isEmpty ? 0 : start, isEmpty ? 0 : end);
  }
  op.replace(0, x);
  op.replace(1, indexVector(op.function(), otherStarts));
  op.replace(2, indexVector(op.function(), otherEnds));
  return withOpenAxesOf(usualResult(op, {}), dimsOf(x));
}

/// The open axes must have no padding of the operator's.
Results pad(Operation &op) {
  requireClosedInputs(op, 1);
  const Dims dims = dimsOf(op.tensor(0));
  const Tensor y = usualResult(op, {});
  const Axes pads = op.attributeOrInput("pads", 1).value_or(Axes());
  const Axes axes = op.has(3) ? op.knownIntegers(3) : axisRange(0, std::ssize(dims));
  for (size_t i = 0; i < axes.size(); ++i)
    if (pads[i] != 0 || pads[axes.size() + i] != 0)
      requireClosedAxes(op, dims, {axes[i]});
  return withOpenAxesOf(y, withAnyPadding(dims));
}

} // namespace

Rules openSlicingRules() {
  return {{"Concat", concat}, {"Pad", pad}, {"Slice", slice}, {"Split", split}};
}

} // namespace quadrel::importer
