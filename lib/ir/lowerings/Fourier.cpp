// A short transform is a matrix product, and a long one is split into short ones by Cooley and
// Tukey's method.

#include "lib/ir/lowerings/Fourier.hpp"

#include "lib/ir/Math.hpp"
#include "lib/support/Fail.hpp"

#include <cmath>
#include <functional>
#include <numbers>

namespace quadrel::ir {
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
  if (length > mostTableEntries || rows > mostTableEntries / columns)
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
    return reshape(realVector(*like.function, like.dtype(), values), {rows, columns});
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
    return multiply(x, rootsOfUnity(x.real, length, bins, length, sign), matmul);

  // Sample a * inner + b adds to bin c + outer * d by a root for a c, one for b c and one for b d.
  const int64_t outer = length / inner;
  const auto swap = [](Value part) { return moveAxis(part, -1, -2); };
  const Complex columns = x.map([&](Value part) {
    return swap(reshape(part, spliced(shape, last, last + 1, {outer, inner})));
  });
  const Complex turned =
      multiply(transform(columns, outer, sign), rootsOfUnity(x.real, inner, outer, length, sign),
               [](Value a, Value b) { return a * b; });
  return transform(turned.map(swap), inner, sign).map([&](Value part) {
    return sliceAxis(reshape(swap(part), shape), last, 0, bins);
  });
}

Complex partsOf(Value x) {
  const int64_t parts = x.shape().back();
  if (parts != 1 && parts != 2)
    fail("expected a last axis of 1 (real) or 2 (complex), found {}", toString(x.shape()));
  return {pick(x, -1, 0), parts == 2 ? std::optional(pick(x, -1, 1)) : std::nullopt};
}

Value resized(Value x, int64_t length) { return padAxis(x, -1, 0, length - x.shape().back()); }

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

} // namespace

DType fourierType(DType type, int64_t length) {
  return length <= maxInF64 ? DType::F64 : accumulatorOf(type);
}

Value fourier(Value x, int64_t axis, const Fourier &options) {
  const int64_t length = options.length;
  axis = normaliseAxis(axis, x.rank());
  if (axis == x.rank() - 1)
    fail("the last axis holds the real and imaginary parts, so it cannot be transformed");
  if (length < 1)
    fail("expected a positive length, found {}", length);
  const Complex signal = partsOf(moveAxis(convert(x, fourierType(x.dtype(), length)), axis, -2));
  Value y;
  if (options.inverse && options.oneSided) {
    y = unsqueeze(inverseOfHalf(signal, length), -1);
  } else {
    const Complex bins =
        transform(signal.map([&](Value part) { return resized(part, length); }),
                  options.oneSided ? (length / 2) + 1 : length, options.inverse ? 1 : -1);
    y = stack({bins.real, *bins.imaginary}, -1);
  }
  return convert(moveAxis(options.inverse ? y / length : y, -2, axis), x.dtype());
}

} // namespace quadrel::ir
