// Transposed convolution, in two ways. Neither multiplies an input by a zero that is no weight of
// the model's, so an infinity or a NaN reaches only the outputs that read it.

#include "lib/ir/lowerings/TransposedConvolution.hpp"

#include "lib/ir/Math.hpp"
#include "lib/support/Fail.hpp"

#include <algorithm>
#include <span>

namespace quadrel::ir {
namespace {

using Windows = std::vector<Window>;

/// The most inputs along one axis that add to one output.
int64_t overlapOf(const Window &window) { return ceilDiv(window.span(), window.stride); }

/// Output position q * stride + r takes only the taps r, r + stride, ..., so each phase r is an
/// ordinary convolution of the input. They run as one, with more channels, and are interleaved. An
/// axis may have a stride or a dilation, but not both.
///
/// One convolution needs as many taps for each phase. Where the first phases have one more, each of
/// them is the sum of two parts, which share the weights between its ends. For taps a b c d e and a
/// stride of 2, phase 1 is (b, d), and phase 0 is (a, c / 2) plus, one position later, (c / 2, e).
class PhaseConvolution {
public:
  PhaseConvolution(Value x, const Windows &windows)
      : x_(moveAxis(x, 1, -1)), windows_(windows), axes_(std::ssize(windows)) {}

  /// `weights` are [group, channel, feature, tap...].
  Value apply(Value weights) const {
    for (int64_t i = 0; i < axes_; ++i)
      weights = splitIntoPhases(weights, i);
    std::vector<Part> parts{{convolve(weights)}};
    for (int64_t i = 0; i < axes_; ++i)
      parts = alignParts(parts, i);
    Value y = parts[0].values;
    for (const Part &part : std::span(parts).subspan(1))
      y = y + (part.counts ? where(*part.counts, part.values, 0) : part.values);
    Shape shape{y.shape()[0]};
    for (int64_t axis = 1; axis < y.rank(); axis += 2)
      shape.push_back(sizeOfAxes(y.shape(), axis, axis + 2));
    return reshape(y, shape);
  }

private:
  /// A term of the result, as [batch, (position, phase)..., group, feature].
  struct Part {
    Value values;
    /// The phases that it adds to, if it is broadcast over others too.
    std::optional<Value> counts;
  };

  static int64_t tapAxis(int64_t spatial) { return 3 + (2 * spatial); }
  /// How many phases of spatial axis `i` are in two parts.
  int64_t longPhases(int64_t i) const {
    return windows_[i].size > windows_[i].stride ? windows_[i].size % windows_[i].stride : 0;
  }

  /// The taps of spatial axis `i` become (tap, phase). Second parts follow the phases.
  Value splitIntoPhases(Value weights, int64_t i) const {
    const int64_t axis = tapAxis(i);
    const int64_t phases = std::min(windows_[i].stride, windows_[i].size);
    const int64_t taps = windows_[i].size / phases;
    const auto from = [&](Value all, int64_t first) {
      return reshape(sliceAxis(all, axis, first, taps * phases),
                     spliced(all.shape(), axis, axis + 1, {taps, phases}));
    };
    if (longPhases(i) == 0)
      return from(weights, 0);
    std::vector<double> shares(windows_[i].size, 1);
    for (int64_t tap = phases; tap < taps * phases; ++tap)
      shares[tap] = tap % phases < longPhases(i) ? 0.5 : 1;
    const Value shared = weights * alongAxis(realVector(*weights.function, weights.dtype(), shares),
                                             axis, weights.rank());
    const Value later =
        sliceAxis(from(shared, longPhases(i)), axis + 1, phases - longPhases(i), longPhases(i));
    return concat({from(shared, 0), later}, axis + 1);
  }

  /// Separates the first and second parts along spatial axis `i`, as terms of one shape.
  std::vector<Part> alignParts(const std::vector<Part> &parts, int64_t i) const {
    const int64_t axis = 1 + (2 * i);
    const int64_t stride = windows_[i].stride;
    const int64_t count = longPhases(i);
    const auto padded = [&](Value x) {
      return padAxis(x, axis + 1, 0, stride - x.shape()[axis + 1]);
    };
    std::vector<Part> aligned;
    for (const auto &[values, counts] : parts) {
      if (count == 0) {
        aligned.push_back({padded(values), counts});
        continue;
      }
      const int64_t length = values.shape()[axis] - 1;
      const Value first = sliceAxis(sliceAxis(values, axis, 1, length), axis + 1, 0, stride);
      const Value second = sliceAxis(sliceAxis(values, axis, 0, length), axis + 1, stride, count);
      aligned.push_back({first, counts});
      // Padding is a copy, while a single phase can be broadcast in place.
      const Value isPhaseZero = equal(positions(first, axis + 1), 0);
      aligned.push_back(count > 1 ? Part{padded(second), counts}
                                  : Part{second, counts ? *counts & isPhaseZero : isPhaseZero});
    }
    return aligned;
  }

  /// From weights [group, channel, feature, (tap, phase)...] to
  /// [batch, (position, phase)..., group, feature].
  Value convolve(Value weights) const {
    const int64_t groups = weights.shape()[0];
    const int64_t depth = weights.shape()[1];
    const int64_t features = weights.shape()[2];
    Windows dense;
    Shape taps;
    Shape phases;
    Axes phaseAxes;
    Axes tapAxes;
    for (int64_t i = 0; i < axes_; ++i) {
      const int64_t axis = tapAxis(i);
      taps.push_back(weights.shape()[axis]);
      phases.push_back(weights.shape()[axis + 1]);
      tapAxes.push_back(axis);
      phaseAxes.push_back(axis + 1);
      weights = flip(weights, axis);
      dense.push_back({.size = taps[i],
                       .dilation = windows_[i].dilation,
                       .padLow = overlapOf(windows_[i]) - 1,
                       .padHigh = overlapOf(windows_[i]) - 1});
    }
    weights = transpose(weights, spliced(spliced({0, 2, 1}, 2, 2, tapAxes), 1, 1, phaseAxes));
    weights =
        reshape(weights, spliced({groups * elementCount(phases) * features, depth}, 1, 1, taps));

    const Value y = ir::convolve(x_, weights, dense, groups);
    const Shape channels = spliced({groups, features}, 1, 1, phases);
    Axes order{0};
    for (int64_t i = 0; i < axes_; ++i)
      order.insert(order.end(), {1 + i, axes_ + 2 + i});
    order.insert(order.end(), {axes_ + 1, (2 * axes_) + 2});
    return transpose(reshape(y, spliced(y.shape(), axes_ + 1, axes_ + 2, channels)), order);
  }

  Value x_;
  const Windows &windows_;
  int64_t axes_;
};

/// Sums patches, whose positions are `axis` and whose taps are the next axis, into one axis.
Value addOverlaps(Value patches, int64_t axis, const Window &window) {
  const Shape &shape = patches.shape();
  const int64_t overlap = overlapOf(window);
  const int64_t outer = sizeOfAxes(shape, 0, axis);
  const int64_t inner = sizeOfAxes(shape, axis + 2, patches.rank());
  const int64_t spread = window.size * window.dilation;
  Value y = reshape(patches, {outer, shape[axis], window.size, 1, inner});
  y = reshape(padAxis(y, 3, 0, window.dilation - 1), {outer, shape[axis], spread, inner});
  y = padAxis(y, 2, 0, (overlap * window.stride) - spread);
  // Cut into rows of one stride, row t of patch q - t lands on row q of the result. Those rows lie
  // `overlap - 1` apart, so a dilated pool sums them.
  y = reshape(y, {outer, shape[axis] * overlap, window.stride * inner});
  const int64_t gap = overlap - 1;
  if (gap > 0)
    y = pool(Combine::Sum, y, {{overlap, overlap, gap, gap * gap, gap * gap}});
  return reshape(y, spliced(shape, axis, axis + 2, {y.shape()[1] * window.stride}));
}

/// Multiplies each input by the whole kernel, and adds the patches up where they overlap. It holds
/// every patch at once, and in return multiplies no weight by padding.
Value addPatches(Value x, Value weights, const Windows &windows) {
  const int64_t axes = std::ssize(windows);
  const int64_t groups = weights.shape()[0];
  const int64_t depth = weights.shape()[1];
  const Shape patch = spliced(weights.shape(), 0, 2, {});
  const Shape places = spliced(x.shape(), 1, 2, {});
  const Value rows = reshape(moveAxis(x, 1, -1), {elementCount(places), groups, depth});
  const Value products =
      matmul(moveAxis(rows, 1, 0), reshape(weights, {groups, depth, elementCount(patch)}));
  // From [group, batch, position..., feature, tap...] to [batch, (position, tap)..., channel].
  Value y = reshape(products, spliced(spliced(patch, 0, 0, places), 0, 0, {groups}));
  Axes order{1};
  for (int64_t i = 0; i < axes; ++i)
    order.insert(order.end(), {2 + i, axes + 3 + i});
  order.insert(order.end(), {0, axes + 2});
  y = transpose(y, order);
  for (int64_t i = 0; i < axes; ++i)
    y = addOverlaps(y, 1 + i, windows[i]);
  return reshape(y, spliced(y.shape(), axes + 1, axes + 3, {groups * patch[0]}));
}

/// Whether the patches are small in themselves, or beside the result.
bool patchesAreSmall(Value x, Value grouped, const Windows &windows) {
  constexpr double mostElements = 1 << 24;
  constexpr double mostOverlapping = 16;
  double overlapping = 1;
  for (const Window &window : windows)
    overlapping *= overlapOf(window);
  const double places = elementCount(spliced(x.shape(), 1, 2, {}));
  return overlapping <= mostOverlapping ||
         places * elementCount(spliced(grouped.shape(), 1, 2, {})) <= mostElements;
}

} // namespace

Value convolveTransposed(Value x, Value weights, const Windows &windows, int64_t groups,
                         const TrustsWeights &trustsWeights) {
  if (weights.shape()[0] != x.shape()[1] || x.shape()[1] % groups != 0)
    fail("expected weights for {} channels in {} groups, found {}", x.shape()[1], groups,
         toString(weights.shape()));
  for (const Window &window : windows)
    if (window.size > mostTableEntries || window.span() > INT32_MAX)
      fail<Unsupported>("a transposed convolution of {} taps that lie {} apart is too wide",
                        window.size, window.dilation);
  const Value grouped =
      reshape(weights, spliced(weights.shape(), 0, 1, {groups, x.shape()[1] / groups}));
  const auto isSparse = [](const Window &window) {
    return window.stride > 1 && window.dilation > 1;
  };
  if (std::ranges::any_of(windows, isSparse))
    return addPatches(x, grouped, windows);
  // Where patches overlap, a convolution pads its input with zeros, which every weight meets.
  const auto overlaps = [](const Window &window) { return overlapOf(window) > 1; };
  if (std::ranges::any_of(windows, overlaps) &&
      !trustsWeights(patchesAreSmall(x, grouped, windows)))
    return addPatches(x, grouped, windows);
  return PhaseConvolution(x, windows).apply(grouped);
}

Value convolveBack(Value y, Value weights, const Windows &windows, int64_t groups,
                   const Shape &extents) {
  const Value whole =
      convolveTransposed(moveAxis(y, -1, 1), moveAxis(weights, -1, 1), windows, groups,
                         [](bool otherWayIsCheap) { return !otherWayIsCheap; });
  Axes low(y.rank());
  Axes high(y.rank());
  for (size_t i = 0; i < windows.size(); ++i) {
    low[1 + i] = -windows[i].padLow;
    high[1 + i] = extents[i] + windows[i].padLow - whole.shape()[1 + i];
  }
  return pad(whole, low, high, {y.dtype()});
}

} // namespace quadrel::ir
