// Fourier transforms and the mel filter bank. A short transform is a matrix product, and a long one
// is split into short ones by Cooley and Tukey's method.

#include "onnx-import/Limits.hpp"
#include "onnx-import/rules/Rules.hpp"

#include <cmath>
#include <numbers>

namespace quadrel::importer {
namespace {

/// The longest transform that is not split.
constexpr int64_t maxDirect = 512;
/// The longest that is summed in f64. Vocoders take atan(imaginary / real) of short frames, and in
/// f32 a nearly empty bin often cancels to 0 / 0. Few terms make the wider sums cheap.
constexpr int64_t maxInF64 = 64;

/// A real signal has no imaginary part.
struct Complex {
  Value real;
  std::optional<Value> imaginary;

  Complex map(const std::function<Value(Value)> &change) const {
    return {change(real), imaginary ? std::optional(change(*imaginary)) : std::nullopt};
  }
};

Complex multiply(const Complex &a, const Complex &b, Value (*times)(Value, Value)) {
  const Complex y{times(a.real, b.real), times(a.real, *b.imaginary)};
  if (!a.imaginary)
    return y;
  return {y.real - times(*a.imaginary, *b.imaginary), *y.imaginary + times(*a.imaginary, b.real)};
}

/// exp(sign * 2 pi i * row * column / length), in `like`'s type.
Complex rootsOfUnity(Value like, int64_t rows, int64_t columns, int64_t length, int sign) {
  if (length > limits::tableEntries || rows > limits::tableEntries / columns)
    fail<Unsupported>("a transform of length {} is not supported: it is too long, or has too large "
                      "a prime factor",
                      length);
  const auto table = [&](int64_t quarters, int factor) {
    std::vector<double> cycle(length);
    for (int64_t i = 0; i < length; ++i) {
      const double value = std::cos(std::numbers::pi / 2 * (4.0 * i / length - quarters));
      // Quarter turns give exact zeros.
      cycle[i] = 4 * i % length == 0 ? std::round(value) : value;
    }
    std::vector<double> values(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i)
      values[i] = factor * cycle[(i / columns) * (i % columns) % length];
    return ir::reshape(realVector(*like.function, like.dtype(), values), {rows, columns});
  };
  return {table(0, 1), table(1, sign)};
}

/// The first `bins` of the transform along the last axis, with no scaling.
Complex transform(const Complex &x, int64_t bins, int sign) {
  const Shape shape = x.real.shape();
  const int64_t last = x.real.rank() - 1;
  const int64_t length = shape[last];
  auto inner = static_cast<int64_t>(std::sqrt(length));
  while (length % inner != 0)
    --inner;
  if (length <= maxDirect || inner == 1)
    return multiply(x, rootsOfUnity(x.real, length, bins, length, sign), ir::matmul);

  // Sample a * inner + b adds to bin c + outer * d by a root for a c, one for b c and one for b d.
  const int64_t outer = length / inner;
  const auto swap = [](Value part) { return ir::moveAxis(part, -1, -2); };
  const Complex columns = x.map([&](Value part) {
    return swap(ir::reshape(part, spliced(shape, last, last + 1, {outer, inner})));
  });
  const Complex turned =
      multiply(transform(columns, outer, sign), rootsOfUnity(x.real, inner, outer, length, sign),
               [](Value a, Value b) { return a * b; });
  return transform(turned.map(swap), inner, sign).map([&](Value part) {
    return ir::sliceAxis(ir::reshape(swap(part), shape), last, 0, bins);
  });
}

Value inWorkingType(Value x, int64_t length) {
  return length <= maxInF64 ? ir::convert(x, DType::F64) : widen(x);
}

Complex partsOf(Value x) {
  const int64_t parts = x.shape().back();
  if (parts != 1 && parts != 2)
    fail("expected a last axis of 1 (real) or 2 (complex), found {}", toString(x.shape()));
  return {pick(x, -1, 0), parts == 2 ? std::optional(pick(x, -1, 1)) : std::nullopt};
}

Value resized(Value x, int64_t length) { return padAxis(x, -1, 0, length - x.shape().back()); }

int64_t checkedLength(int64_t length, std::string_view what) {
  if (length < 1 || length > limits::elements)
    fail("expected a positive {}, found {}", what, length);
  return length;
}

/// The real signal of a one-sided spectrum. Each bin with a mirror image counts twice, and the
/// imaginary part of any other bin is not read.
Value inverseOfHalf(const Complex &spectrum, int64_t length) {
  const auto weighted = [&](Value part, bool isReal) {
    const Value half = resized(part, (length / 2) + 1);
    const Value bin = positions(half, -1);
    const Value unpaired = equal(bin, 0) | equal(bin * 2, length);
    return resized(where(unpaired, isReal ? Term(half) : Term(0), half * 2), length);
  };
  Complex whole{weighted(spectrum.real, true)};
  if (spectrum.imaginary)
    whole.imaginary = weighted(*spectrum.imaginary, false);
  return transform(whole, length, 1).real;
}

Results fourier(Operation &op) {
  const Value given = op.inOfRankAtLeast(0, 2);
  const int64_t axis =
      ir::normaliseAxis(op.has(2) ? op.knownInteger(2) : op.integer("axis", -2), given.rank());
  if (axis == given.rank() - 1)
    fail("the last axis holds the real and imaginary parts, so it cannot be transformed");
  const bool inverse = op.flag("inverse");
  const bool oneSided = op.flag("onesided");
  const int64_t size = given.shape()[axis];
  const int64_t length = checkedLength(
      op.has(1) ? op.knownInteger(1) : (inverse && oneSided ? 2 * (size - 1) : size), "length");
  const Complex x = partsOf(ir::moveAxis(inWorkingType(given, length), axis, -2));
  Value y;
  if (inverse && oneSided) {
    y = unsqueeze(inverseOfHalf(x, length), -1);
  } else {
    const Complex bins = transform(x.map([&](Value part) { return resized(part, length); }),
                                   oneSided ? (length / 2) + 1 : length, inverse ? 1 : -1);
    y = stack({bins.real, *bins.imaginary}, -1);
  }
  return ir::convert(ir::moveAxis(inverse ? y / length : y, -2, axis), given.dtype());
}

Results shortTimeFourier(Operation &op) {
  const Value given = op.inOfRankAtLeast(0, 2);
  const Complex signal = partsOf(given.rank() == 2 ? unsqueeze(given, 2) : op.in(0, 3));
  const int64_t samples = given.shape()[1];
  const int64_t step = checkedLength(op.knownInteger(1), "frame step");
  const int64_t length =
      checkedLength(op.has(3) ? op.knownInteger(3) : (op.has(2) ? op.in(2, 1).shape()[0] : samples),
                    "frame length");
  if (length > samples)
    fail("a frame of {} samples is longer than the signal of {}", length, samples);
  if (op.has(2))
    expectShape(op.in(2), {length}, "the window");
  const Value places =
      (ir::iota(op.function(), DType::I64, {((samples - length) / step) + 1, 1}, 0) * step) +
      ir::iota(op.function(), DType::I64, {length}, 0);
  const Complex frames = signal.map([&](Value part) {
    const Value framed = inWorkingType(ir::take(part, places, 1), length);
    return op.has(2) ? framed * inWorkingType(op.in(2), length) : framed;
  });
  const Complex bins = transform(frames, op.flag("onesided") ? (length / 2) + 1 : length, -1);
  return ir::convert(stack({bins.real, *bins.imaginary}, -1), given.dtype());
}

Results melWeights(Operation &op) {
  const int64_t bands = checkedLength(op.knownInteger(0), "number of bands");
  const int64_t length = checkedLength(op.knownInteger(1), "length");
  const auto real = [&](size_t input) { return ir::convert(op.scalar(input), DType::F64); };
  // Mels are proportional to this, so even steps in it are even steps in mels.
  const auto pitch = [&](size_t input) { return unary(Pointwise::Log1p, real(input) / 700); };
  const Value steps = ir::iota(op.function(), DType::F64, {bands + 2}, 0);
  const Value pitches = (steps * ((pitch(4) - pitch(3)) / (bands + 2))) + pitch(3);
  const Value edges = floor(unary(Pointwise::Expm1, pitches) * 700 * (length + 1) / real(2));
  const Value low = ir::sliceAxis(edges, 0, 0, bands);
  const Value peak = ir::sliceAxis(edges, 0, 1, bands);
  const Value high = ir::sliceAxis(edges, 0, 2, bands);
  const Value bin = ir::iota(op.function(), DType::F64, {(length / 2) + 1, 1}, 0);
  const Value slope =
      where(less(bin, peak), (bin - low) / (peak - low), (high - bin) / (high - peak));
  return ir::convert(where(equal(bin, peak), 1, maximum(slope, 0)),
                     op.type("output_datatype", DType::F32));
}

} // namespace

Rules signalRules() {
  return {{"DFT", fourier}, {"MelWeightMatrix", melWeights}, {"STFT", shortTimeFourier}};
}

} // namespace quadrel::importer
