// Operators that cut, join and pad.

#include "onnx-import/Limits.hpp"
#include "onnx-import/rules/Indexing.hpp"
#include "onnx-import/rules/Rules.hpp"

#include <fmt/ranges.h>

namespace quadrel::importer {
namespace {

Results concat(Operation &op) {
  std::vector<Value> pieces;
  pieces.reserve(op.inputCount());
  for (size_t i = 0; i < op.inputCount(); ++i)
    pieces.push_back(op.moved(i));
  // An empty piece adds nothing, and exporters give it any shape.
  const auto isEmpty = [](Value piece) { return piece.type().size() == 0; };
  if (!std::ranges::all_of(pieces, isEmpty))
    std::erase_if(pieces, isEmpty);
  return ir::concat(pieces, op.integer("axis"));
}

Results split(Operation &op) {
  const Value x = op.moved(0);
  const int64_t axis = op.axis(x.rank());
  Axes sizes = op.attributeOrInput("split", 1).value_or(Axes());
  const auto count = static_cast<int64_t>(op.outputCount());
  if (sizes.empty() && op.opset() < 18)
    return splitEvenly(x, axis, count);
  if (sizes.empty() && op.integer("num_outputs", count) == count) {
    const int64_t size = ceilDiv(x.shape()[axis], count);
    for (int64_t i = 0; i < count; ++i)
      sizes.push_back(std::clamp<int64_t>(x.shape()[axis] - (i * size), 0, size));
  }
  if (std::ssize(sizes) != count)
    fail("it has {} outputs, but splits into another number of parts", count);
  return splitAxis(x, axis, sizes);
}

Results slice(Operation &op) {
  const Value x = op.moved(0);
  const Axes starts = op.attributeOrInput("starts", 1).value_or(Axes());
  const Axes ends = op.attributeOrInput("ends", 2).value_or(Axes());
  const Axes axes = normaliseAxes(
      op.attributeOrInput("axes", 3).value_or(axisRange(0, std::ssize(starts))), x.rank());
  const Axes steps = op.has(4) ? op.knownIntegers(4) : Axes(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    fail("expected as many starts, ends, axes and steps, found {}, {}, {} and {}", starts.size(),
         ends.size(), axes.size(), steps.size());
  Axes first(x.rank(), 0);
  Axes strides(x.rank(), 1);
  Shape counts = x.shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = x.shape()[axes[i]];
    const int64_t step = std::clamp(steps[i], -limits::elements, limits::elements);
    if (step == 0)
      fail("a step is 0");
    if (size == 0)
      continue;
    const int64_t last = step > 0 ? size : size - 1;
    const int64_t start = std::clamp<int64_t>(starts[i] + (starts[i] < 0 ? size : 0), 0, last);
    const int64_t end =
        std::clamp<int64_t>(ends[i] + (ends[i] < 0 ? size : 0), step > 0 ? 0 : -1, last);
    first[axes[i]] = start;
    strides[axes[i]] = step;
    counts[axes[i]] =
        ceilDiv(std::max<int64_t>(step > 0 ? end - start : start - end, 0), std::abs(step));
  }
  return ir::slice(x, first, counts, strides);
}

/// Pads one axis with its own elements.
Value extend(Value x, int64_t axis, int64_t low, int64_t high, const std::string &mode) {
  const int64_t size = x.shape()[axis];
  if (size == 0)
    fail("axis {} is empty, so it cannot be padded in the mode '{}'", axis, mode);
  if (std::max(low, high) > mostTableEntries)
    fail<Unsupported>("padding by more than {} in the mode '{}' is not supported", mostTableEntries,
                      mode);
  const int64_t period = mode == "wrap" ? size : std::max<int64_t>(2 * (size - 1), 1);
  const auto margin = [&](int64_t first, int64_t count) {
    Axes indices = axisRange(first, first + count);
    for (int64_t &index : indices) {
      index = mode == "edge" ? std::clamp<int64_t>(index, 0, size - 1)
                             : ((index % period) + period) % period;
      index = index < size ? index : period - index;
    }
    return takeKnown(x, indices, axis);
  };
  return ir::concat({margin(-low, low), x, margin(size, high)}, axis);
}

Value padWithConstant(Operation &op, Value x, const Axes &low, const Axes &high) {
  if (!op.has(2) || op.moved(2).type().size() == 0)
    return ir::pad(x, low, high, Scalar::ofReal(x.dtype(), op.real("value", 0)));
  const Value value = ir::reshape(op.moved(2), {});
  if (const auto known = op.builder().peek(value))
    return ir::pad(x, low, high, Scalar::at(*known, 0));
  const Value inside =
      ir::pad(filled(op.function(), DType::Bool, x.shape(), 1), low, high, {DType::Bool});
  return where(inside, ir::pad(x, low, high, {x.dtype()}), value);
}

Results pad(Operation &op) {
  Value x = op.moved(0);
  const Axes pads = op.attributeOrInput("pads", 1).value_or(Axes());
  const Axes axes =
      normaliseAxes(op.has(3) ? op.knownIntegers(3) : axisRange(0, x.rank()), x.rank());
  if (pads.size() != 2 * axes.size())
    fail("expected {} pads, found {}", 2 * axes.size(), pads.size());
  Axes low(x.rank());
  Axes high(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    low[axes[i]] = pads[i];
    high[axes[i]] = pads[axes.size() + i];
  }
  const std::string mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant")
    return padWithConstant(op, x, low, high);
  for (const int64_t axis : axes) {
    x = padAxis(x, axis, std::min<int64_t>(low[axis], 0), std::min<int64_t>(high[axis], 0));
    if (low[axis] > 0 || high[axis] > 0)
      x = extend(x, axis, std::max<int64_t>(low[axis], 0), std::max<int64_t>(high[axis], 0), mode);
  }
  return x;
}

Results triangle(Operation &op) {
  const Value x = op.inOfRankAtLeast(0, 2);
  const Value diagonal = positions(x, -1) - positions(x, -2);
  const Term k = op.has(1) ? Term(op.scalar(1)) : Term(0);
  return where(op.flag("upper", true) ? atMost(k, diagonal) : atMost(diagonal, k), x, 0);
}

} // namespace

std::vector<Value> splitAxis(Value x, int64_t axis, const Axes &sizes) {
  const int64_t total = x.shape()[ir::normaliseAxis(axis, x.rank())];
  std::vector<Value> pieces;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > total - start)
      break;
    pieces.push_back(ir::sliceAxis(x, axis, start, size));
    start += size;
  }
  if (pieces.size() != sizes.size() || start != total)
    fail("cannot split an axis of size {} into [{}]", total, fmt::join(sizes, ", "));
  return pieces;
}

std::vector<Value> splitEvenly(Value x, int64_t axis, int64_t count) {
  return splitAxis(x, axis, Axes(count, x.shape()[ir::normaliseAxis(axis, x.rank())] / count));
}

Rules slicingRules() {
  return {{"Concat", concat},         {"Pad", pad},        {"Slice", slice},
          {"Split", split},           {"Trilu", triangle}, {"com.microsoft.Trilu", triangle},
          {"ort.DynamicSlice", slice}};
}

} // namespace quadrel::importer
