#include "lib/ir/LongLines.hpp"
#include "onnx-import/Limits.hpp"
#include "onnx-import/rules/Indexing.hpp"
#include "onnx-import/rules/Rules.hpp"
#include "onnx-import/rules/Windows.hpp"

namespace quadrel::importer {
namespace {

struct Pooling {
  /// As the attributes give them.
  Windows declared;
  /// With the further padding that ceil_mode needs.
  Windows windows;
};

Pooling readPooling(Operation &op, Value x) {
  if (x.rank() < 3)
    fail("expected an input of rank 3 or more, found {}", toString(x.type()));
  const Shape input = spatialShape(x);
  const Windows declared = readWindows(op, op.integers("kernel_shape"), input);
  Windows windows = declared;
  for (size_t i = 0; op.flag("ceil_mode") && i < windows.size(); ++i) {
    ir::Window &window = windows[i];
    const int64_t room = input[i] + window.padLow + window.padHigh - window.span();
    if (room <= -window.stride)
      continue;
    int64_t lastStart = ceilDiv(room, window.stride) * window.stride;
    // A window may not start in the padding at the end.
    if (lastStart >= input[i] + window.padLow)
      lastStart -= window.stride;
    if (lastStart > room || lastStart + window.stride <= room)
      window.padHigh += lastStart - room;
  }
  return {declared, windows};
}

/// A wide window is pooled along one axis at a time, which takes less room and less work.
Value poolOf(Combine combine, Value x, const Windows &windows) {
  constexpr double mostSpanned = 4096;
  double spanned = 1;
  for (const ir::Window &window : windows)
    spanned *= window.span();
  if (spanned <= mostSpanned)
    return channelsFirst(ir::pool(combine, channelsLast(x), windows));
  Value y = channelsLast(x);
  for (size_t i = 0; i < windows.size(); ++i) {
    Windows one(windows.size());
    one[i] = windows[i];
    y = ir::pool(combine, y, one);
  }
  return channelsFirst(y);
}

/// How many elements of each window along one axis count towards its average.
std::vector<double> countsAlong(const ir::Window &window, int64_t input, int64_t outputs,
                                bool withPadding) {
  if (outputs > mostTableEntries)
    fail<Unsupported>("averaging more than {} windows along an axis is not supported",
                      mostTableEntries);
  const int64_t first = withPadding ? -window.padLow : 0;
  const int64_t end = withPadding ? input + window.padHigh : input;
  std::vector<double> counts(outputs);
  for (int64_t i = 0; i < outputs; ++i) {
    const int64_t start = (i * window.stride) - window.padLow;
    const auto tapsBefore = [&](int64_t position) {
      return std::min(ceilDiv(std::max<int64_t>(position - start, 0), window.dilation),
                      window.size);
    };
    counts[i] = std::max<int64_t>(tapsBefore(end) - tapsBefore(first), 1);
  }
  return counts;
}

/// Every window's elements, as [batch, channel, output..., tap].
Value patches(Value x, const Windows &windows, Scalar padding) {
  Axes low(x.rank());
  Axes high(x.rank());
  for (size_t i = 0; i < windows.size(); ++i) {
    low[2 + i] = windows[i].padLow;
    high[2 + i] = windows[i].padHigh;
  }
  Value y = unsqueeze(ir::pad(x, low, high, padding), -1);
  for (int64_t axis = x.rank() - 1; axis >= 2; --axis) {
    const ir::Window &window = windows[axis - 2];
    if (window.size > limits::tensors)
      fail<Unsupported>("indices from a window of more than {} are not supported", limits::tensors);
    std::vector<Value> taps(window.size);
    for (int64_t tap = 0; tap < window.size; ++tap)
      taps[tap] = ir::sliceAxis(y, axis, tap * window.dilation, window.outputSize(x.shape()[axis]),
                                window.stride);
    y = ir::concat(taps, -1);
  }
  return y;
}

Results maxPool(Operation &op) {
  const Value x = op.in(0);
  const Windows windows = readPooling(op, x).windows;
  const Value y = poolOf(Combine::Max, x, windows);
  if (!op.wants(1))
    return y;
  Axes order = axisRange(0, x.rank());
  if (op.flag("storage_order"))
    std::reverse(order.begin() + 2, order.end());
  const Value numbers = ir::reshape(ir::iota(op.function(), DType::I64, {x.type().size()}, 0),
                                    ir::transpose(x, order).shape());
  const Value places =
      patches(ir::transpose(numbers, order), windows, Scalar::ofInteger(DType::I64, -1));
  const Value values = patches(x, windows, Scalar::lowest(x.dtype()));
  const Value wins = atMost(0, places) & (equal(values, unsqueeze(y, -1)) | isNan(values));
  const Value first = ir::argReduce(Combine::Max, ir::convert(wins, DType::I32), -1);
  return {y, squeeze(ir::gather(places, first, -1), {-1})};
}

Results maxUnpool(Operation &op) {
  const Value x = op.inOfRankAtLeast(0, 3);
  expectShape(op.in(1), x.shape(), "the indices");
  const Windows windows = readWindows(op, op.integers("kernel_shape"), spatialShape(x));
  Shape shape = x.shape();
  for (size_t i = 0; i < windows.size(); ++i) {
    const ir::Window &window = windows[i];
    checkShape({shape[2 + i], window.stride});
    shape[2 + i] =
        ((shape[2 + i] - 1) * window.stride) + window.size - window.padLow - window.padHigh;
  }
  if (op.has(2))
    shape = op.knownIntegers(2);
  checkShape(shape);
  const int64_t size = elementCount(shape);
  const Value indices = checkedIndices(op.builder(), flatten(op.in(1)), size);
  return ir::reshape(ir::scatter(filled(op.function(), x.dtype(), {size}, 0), indices, flatten(x),
                                 0, Combine::Replace),
                     shape);
}

Axes spatialAxes(Operation &op) { return axisRange(2, op.inOfRankAtLeast(0, 2).rank()); }

template <Combine combine> Results globalPool(Operation &op) {
  return ir::reduce(combine, op.in(0), spatialAxes(op));
}

template <bool global> Results lpPool(Operation &op) {
  const double p = op.positive("p");
  const Value powers = binary(Pointwise::Pow, abs(widen(op.in(0))), p);
  const Value sums = global ? ir::reduce(Combine::Sum, powers, spatialAxes(op))
                            : poolOf(Combine::Sum, powers, readPooling(op, powers).windows);
  return ir::convert(binary(Pointwise::Pow, sums, 1 / p), op.in(0).dtype());
}

} // namespace

Value averagePool(Operation &op, Value x) {
  const Pooling pooling = readPooling(op, x);
  const Value terms = ir::hasManyTaps(pooling.windows) ? widen(x) : x;
  const Value sums = widen(poolOf(Combine::Sum, terms, pooling.windows));
  Value divisor = ir::scalarLike(sums, 1);
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    std::vector<double> counts = countsAlong(pooling.declared[axis - 2], x.shape()[axis],
                                             sums.shape()[axis], op.flag("count_include_pad"));
    if (!counts.empty() && std::ranges::count(counts, counts[0]) == std::ssize(counts))
      counts.resize(1);
    divisor = divisor * alongAxis(realVector(op.function(), sums.dtype(), counts), axis, x.rank());
  }
  return ir::convert(sums / op.builder().trace().fold(divisor), x.dtype());
}

Rules poolRules() {
  return {
      {"AveragePool", [](Operation &op) -> Results { return averagePool(op, op.in(0)); }},
      {"GlobalAveragePool", globalPool<Combine::Mean>},
      {"GlobalLpPool", lpPool<true>},
      {"GlobalMaxPool", globalPool<Combine::Max>},
      {"LpPool", lpPool<false>},
      {"MaxPool", maxPool},
      {"MaxUnpool", maxUnpool},
  };
}

} // namespace quadrel::importer
