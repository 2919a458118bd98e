// One axis at a time. Each output position is a weighted sum of a few input positions, which the
// shapes and the options decide.

#include "lib/ir/lowerings/Resize.hpp"

#include "lib/ir/Math.hpp"
#include "lib/support/Fail.hpp"

#include <algorithm>
#include <cmath>

namespace quadrel::ir {
namespace {

using Mapping = Resampling::Mapping;
using Mode = Resampling::Mode;
using Rounding = Resampling::Rounding;

double sourceOf(int64_t position, const Stretch &s, Mapping mapping) {
  const double last = s.input - 1;
  if (mapping == Mapping::Asymmetric)
    return s.shrink(position);
  if (mapping == Mapping::FromMiddle)
    return s.shrink(position + 0.5);
  if (mapping == Mapping::AlignCorners)
    return s.output > 1 ? position * last / (s.output - 1) : 0;
  if (mapping == Mapping::Crop)
    return s.output > 1 ? (s.start * last) + (position * (s.end - s.start) * last / (s.output - 1))
                        : (s.start + s.end) * last / 2;
  if (mapping == Mapping::HalfPixelOrFirst && s.output == 1)
    return 0;
  const double offset =
      mapping == Mapping::HalfPixelSymmetric ? (s.input - s.shrink(s.output)) / 2 : 0;
  return offset + s.shrink(position + 0.5) - 0.5;
}

Value nearest(Rounding rounding, Value x, const Stretch &s, const std::vector<double> &sources) {
  if (rounding == Rounding::ByScale)
    rounding = s.scale() < 1 ? Rounding::Up : Rounding::Down;
  Axes indices(s.output);
  bool repeats = s.output % s.input == 0;
  for (int64_t i = 0; i < s.output; ++i) {
    // A scale is an f32, so the digits of a position beyond those are noise.
    const double source = static_cast<float>(sources[i]);
    const double index = rounding == Rounding::Down     ? std::floor(source)
                         : rounding == Rounding::Up     ? std::ceil(source)
                         : rounding == Rounding::HalfUp ? std::floor(source + 0.5)
                                                        : std::ceil(source - 0.5);
    indices[i] = static_cast<int64_t>(std::clamp<double>(index, 0, s.input - 1));
    repeats = repeats && indices[i] == i / (s.output / s.input);
  }
  return repeats ? repeatElements(x, s.axis, s.output / s.input) : takeKnown(x, indices, s.axis);
}

/// Keys's cubic convolution kernel.
double cubicWeight(double distance, double a) {
  if (distance <= 1)
    return (((a + 2) * distance) - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * ((((distance - 5) * distance) + 8) * distance - 4) : 0;
}

/// `taps` rows, each with an entry for every output position.
struct Filter {
  int64_t taps = 0;
  Axes indices;
  std::vector<double> weights;
};

Filter filterFor(const Resampling &how, const Stretch &s, const std::vector<double> &sources) {
  const bool cubic = how.mode == Mode::Cubic;
  const double squash = how.antialias ? std::min(s.scale(), 1.0) : 1;
  const auto reach = static_cast<int64_t>(std::ceil((cubic ? 2 : 1) / squash));
  if (2 * reach > mostTableEntries / s.output)
    fail<Unsupported>("a filter of more than {} weights is not supported", mostTableEntries);
  Filter filter{2 * reach, Axes(2 * reach * s.output), std::vector<double>(2 * reach * s.output)};
  for (int64_t i = 0; i < s.output; ++i) {
    const double source = std::clamp<double>(sources[i], -1, s.input);
    double total = 0;
    for (int64_t tap = 0; tap < filter.taps; ++tap) {
      const int64_t index = static_cast<int64_t>(std::floor(source)) - reach + 1 + tap;
      const double distance = std::abs(index - source) * squash;
      double weight =
          cubic ? cubicWeight(distance, how.cubicCoefficient) : std::max(1 - distance, 0.0);
      if (how.excludesOutside && (index < 0 || index >= s.input))
        weight = 0;
      filter.indices[(tap * s.output) + i] = std::clamp<int64_t>(index, 0, s.input - 1);
      filter.weights[(tap * s.output) + i] = weight;
      total += weight;
    }
    for (int64_t tap = 0; total != 0 && tap < filter.taps; ++tap)
      filter.weights[(tap * s.output) + i] /= total;
  }
  return filter;
}

Value applyFilter(Value x, const Stretch &s, const Filter &filter) {
  const auto terms = [&](int64_t first, int64_t count) {
    const auto part = [&](const auto &all) {
      return std::vector(all.begin() + (first * s.output),
                         all.begin() + ((first + count) * s.output));
    };
    const std::vector<double> weights = part(filter.weights);
    Axes indices = part(filter.indices);
    // A tap of no weight reads 0 from outside the axis, and so meets no infinity and no NaN.
    for (size_t i = 0; i < indices.size(); ++i)
      indices[i] = weights[i] == 0 ? -1 : indices[i];
    const Value taken = std::ranges::min(indices) < 0
                            ? take(x, indexVector(*x.function, indices), s.axis)
                            : takeKnown(x, indices, s.axis);
    return taken * alongAxis(realVector(*x.function, x.dtype(), weights), s.axis, x.rank());
  };
  // A few terms fuse into one pass, which a reduction would not.
  if (filter.taps <= 4) {
    std::optional<Value> sum;
    for (int64_t tap = 0; tap < filter.taps; ++tap) {
      const auto weights = filter.weights.begin() + (tap * s.output);
      if (std::count(weights, weights + s.output, 0) < s.output)
        sum = plus(terms(tap, 1), sum);
    }
    return sum ? *sum : terms(0, 1);
  }
  const Value all = reshape(terms(0, filter.taps),
                            spliced(x.shape(), s.axis, s.axis + 1, {filter.taps, s.output}));
  return squeeze(reduce(Combine::Sum, all, {s.axis}), {s.axis});
}

} // namespace

Value resize(Value x, const std::vector<Stretch> &stretches, const Resampling &how) {
  const DType type = x.dtype();
  if (how.mode != Mode::Nearest)
    x = isFloat(type) ? widen(x) : convert(x, sizeOf(type) < 4 ? DType::F32 : DType::F64);
  std::optional<Value> outside;
  for (const Stretch &s : stretches) {
    if (s.output == s.input && (s.input == 0 || (s.scale() == 1 && s.start == 0 && s.end == 1)))
      continue;
    if (s.input == 0)
      fail("axis {} is empty, so it cannot grow", s.axis);
    if (s.output > mostTableEntries)
      fail<Unsupported>("resizing an axis to more than {} is not supported", mostTableEntries);
    std::vector<double> sources(s.output);
    std::vector<double> strays(s.output);
    for (int64_t i = 0; i < s.output; ++i) {
      sources[i] = sourceOf(i, s, how.mapping);
      strays[i] = sources[i] < 0 || static_cast<float>(sources[i]) > s.input - 1;
    }
    x = how.mode == Mode::Nearest || s.output == 0 ? nearest(how.rounding, x, s, sources)
                                                   : applyFilter(x, s, filterFor(how, s, sources));
    if (how.mapping == Mapping::Crop) {
      const Value stray = alongAxis(realVector(*x.function, DType::Bool, strays), s.axis, x.rank());
      outside = outside ? *outside | stray : stray;
    }
  }
  if (outside)
    x = where(*outside, how.outside, x);
  return convert(isFloat(x.dtype()) && !isFloat(type) ? round(x) : x, type);
}

} // namespace quadrel::ir
