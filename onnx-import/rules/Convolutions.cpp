#include "lib/ir/lowerings/TransposedConvolution.hpp"
#include "onnx-import/rules/Rules.hpp"
#include "onnx-import/rules/Windows.hpp"

#include <fmt/ranges.h>

#include <cmath>

namespace quadrel::importer {
namespace {

constexpr int64_t maxWindowValue = int64_t{1} << 24;

Axes listOf(Operation &op, const char *name, size_t count, int64_t otherwise, int64_t least) {
  Axes values = op.integers(name, Axes());
  if (values.empty())
    values.assign(count, otherwise);
  const auto inRange = [&](int64_t value) { return value >= least && value <= maxWindowValue; };
  if (values.size() != count || !std::ranges::all_of(values, inRange))
    fail("expected '{}' to be {} values from {} to {}, found [{}]", name, count, least,
         maxWindowValue, fmt::join(values, ", "));
  return values;
}

std::string autoPad(Operation &op) {
  return op.text("auto_pad", "").empty()
             ? "NOTSET"
             : op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

void sharePadding(ir::Window &window, int64_t total, bool extraAtEnd) {
  (extraAtEnd ? window.padLow : window.padHigh) = total / 2;
  (extraAtEnd ? window.padHigh : window.padLow) = total - (total / 2);
}

Shape kernelOf(Operation &op, Value x, Value weights) {
  if (x.rank() < 3 || weights.rank() != x.rank())
    fail("expected an input and weights of one rank, 3 or more, found {} and {}",
         toString(x.shape()), toString(weights.shape()));
  Shape kernel = spatialShape(weights);
  if (op.integers("kernel_shape", kernel) != kernel)
    fail("its kernel_shape is {}, but its weights have {}", toString(op.integers("kernel_shape")),
         toString(kernel));
  return kernel;
}

Value addBias(Operation &op, Value channelsLastResult) {
  if (op.has(2))
    expectShape(op.in(2), {channelsLastResult.shape().back()}, "the bias");
  return channelsFirst(plus(channelsLastResult, op.maybe(2)));
}

/// Whether the weights are all finite, if that is known before a run.
std::optional<bool> areFinite(Trace &trace, Value weights) {
  if (trace.level(weights) > Level::Constant)
    return {};
  Array array;
  try {
    array = trace.evaluate(weights);
  } catch (const Error &) {
    // They are in a file that `check` may lack. A run would report that.
    return true;
  }
  for (int64_t i = 0; i < array.size(); ++i)
    if (!std::isfinite(Scalar::at(array, i).real()))
      return false;
  return true;
}

/// Weights that a run computes are checked in that run, unless there is a cheap way with no check.
bool trustsWeights(Builder &builder, Value weights, bool otherWayIsCheap) {
  if (const std::optional<bool> finite = areFinite(builder.trace(), weights))
    return *finite;
  if (!otherWayIsCheap)
    builder.faultIf(~less(abs(weights), infinity),
                    "a weight is infinite or NaN, which a kernel this large allows only if it is a "
                    "constant");
  return !otherWayIsCheap;
}

Results convTranspose(Operation &op) {
  const Value x = op.in(0);
  Windows windows = readWindows(op, kernelOf(op, x, op.in(1)));
  const Axes extra = listOf(op, "output_padding", windows.size(), 0, 0);
  Shape wanted = op.integers("output_shape", Shape());
  if (wanted.size() == x.shape().size())
    wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && wanted.size() != windows.size())
    fail("expected {} sizes in output_shape, found {}", windows.size(), wanted.size());
  checkShape(wanted);
  const std::string mode = autoPad(op);

  const Value whole =
      convolveTransposed(x, op.in(1), windows, op.positive("group"), [&](bool otherWayIsCheap) {
        return trustsWeights(op.builder(), op.in(1), otherWayIsCheap);
      });
  Axes low(x.rank());
  Axes high(x.rank());
  for (size_t i = 0; i < windows.size(); ++i) {
    ir::Window &window = windows[i];
    const int64_t input = x.shape()[2 + i];
    const int64_t full = ((input - 1) * window.stride) + window.span() + extra[i];
    int64_t size = full - window.padLow - window.padHigh;
    if (!wanted.empty() || mode.starts_with("SAME")) {
      size = wanted.empty() ? input * window.stride : wanted[i];
      sharePadding(window, std::max<int64_t>(full - size, 0), mode == "SAME_UPPER");
    }
    low[1 + i] = -window.padLow;
    high[1 + i] = size + window.padLow - whole.shape()[1 + i];
  }
  return addBias(op, ir::pad(whole, low, high, {x.dtype()}));
}

Results columnsToImage(Operation &op) {
  const Value columns = op.in(0, 3);
  const Shape image = op.knownIntegers(1);
  const Shape block = op.knownIntegers(2);
  checkShape(image);
  if (image.size() != block.size())
    fail("expected an image and a block of one rank, found {} and {}", toString(image),
         toString(block));
  const Windows windows = readWindows(op, block);
  const int64_t axes = std::ssize(image);
  // Where each element of [block..., position...] lands in the flattened image.
  Value target = filled(op.function(), DType::I64, {}, 0);
  Value inside = filled(op.function(), DType::Bool, {}, 1);
  for (int64_t i = 0; i < axes; ++i) {
    const ir::Window &window = windows[i];
    const auto count = [&](int64_t size, int64_t axis) {
      return alongAxis(ir::iota(op.function(), DType::I64, {size}, 0), axis, 2 * axes);
    };
    const Value at = (count(window.size, i) * window.dilation) +
                     (count(window.outputSize(image[i]), axes + i) * window.stride) - window.padLow;
    inside = inside & atMost(0, at) & less(at, image[i]);
    target = (target * image[i]) + at;
  }
  const int64_t batch = columns.shape()[0];
  const int64_t channels = columns.shape()[1] / elementCount(block);
  const Value updates = ir::reshape(columns, {batch, channels, target.type().size()});
  const Value zeros =
      filled(op.function(), columns.dtype(), {batch, channels, elementCount(image)}, 0);
  const Value sums =
      ir::scatter(zeros, flatten(where(inside, target, -1)), updates, 2, Combine::Sum);
  return ir::reshape(sums, spliced(image, 0, 0, {batch, channels}));
}

} // namespace

Windows readWindows(Operation &op, const Shape &kernel) {
  const size_t axes = kernel.size();
  const Axes strides = listOf(op, "strides", axes, 1, 1);
  const Axes dilations = listOf(op, "dilations", axes, 1, 1);
  const Axes pads =
      autoPad(op) == "NOTSET" ? listOf(op, "pads", 2 * axes, 0, -maxWindowValue) : Axes(2 * axes);
  checkShape(kernel);
  Windows windows;
  for (size_t i = 0; i < axes; ++i) {
    if (kernel[i] < 1 || kernel[i] > maxWindowValue)
      fail("a kernel cannot have the shape {}", toString(kernel));
    windows.push_back({kernel[i], strides[i], dilations[i], pads[i], pads[axes + i]});
  }
  return windows;
}

Windows readWindows(Operation &op, const Shape &kernel, const Shape &input) {
  if (kernel.size() != input.size())
    fail("expected a kernel of {} axes, found {}", input.size(), toString(kernel));
  Windows windows = readWindows(op, kernel);
  if (const std::string mode = autoPad(op); mode.starts_with("SAME"))
    for (size_t i = 0; i < windows.size(); ++i) {
      ir::Window &window = windows[i];
      const int64_t reach =
          ((ceilDiv(input[i], window.stride) - 1) * window.stride) + window.span();
      sharePadding(window, std::max<int64_t>(reach - input[i], 0), mode == "SAME_UPPER");
    }
  return windows;
}

Value convolution(Operation &op, Value x, Value weights) {
  const Shape kernel = kernelOf(op, x, weights);
  const Value y = ir::convolve(channelsLast(x), channelsLast(weights),
                               readWindows(op, kernel, spatialShape(x)), op.positive("group", 1));
  if (sizeOfAxes(y.shape(), 1, y.rank() - 1) == 0 && elementCount(spatialShape(x)) > 0)
    fail("the input, {}, is too small for a kernel of {}", toString(x.shape()), toString(kernel));
  return y;
}

Rules convolutionRules() {
  return {
      {"Col2Im", columnsToImage},
      {"Conv",
       [](Operation &op) -> Results { return addBias(op, convolution(op, op.in(0), op.in(1))); }},
      {"ConvTranspose", convTranspose},
  };
}

} // namespace quadrel::importer
