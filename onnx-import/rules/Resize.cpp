// Resize and Upsample, one axis at a time. Each output position is a weighted sum of a few input
// positions, which the shapes and the attributes decide.

#include "onnx-import/Limits.hpp"
#include "onnx-import/rules/Indexing.hpp"
#include "onnx-import/rules/Rules.hpp"

#include <cmath>

namespace quadrel::importer {
namespace {

/// What becomes of one axis.
struct Stretch {
  int64_t axis = 0;
  int64_t input = 0;
  int64_t output = 0;
  /// The scale is their ratio. Keeping them apart keeps ties between two positions exact.
  double grown = 1;
  double original = 1;
  /// The part that tf_crop_and_resize reads, as fractions of the axis.
  double start = 0;
  double end = 1;

  double scale() const { return grown / original; }
  double shrink(double position) const { return position * original / grown; }
};

double sourceOf(int64_t position, const Stretch &s, const std::string &mapping) {
  const double last = s.input - 1;
  if (mapping == "asymmetric")
    return s.shrink(position);
  if (mapping == "tf_half_pixel_for_nn")
    return s.shrink(position + 0.5);
  if (mapping == "align_corners")
    return s.output > 1 ? position * last / (s.output - 1) : 0;
  if (mapping == "tf_crop_and_resize")
    return s.output > 1 ? (s.start * last) + (position * (s.end - s.start) * last / (s.output - 1))
                        : (s.start + s.end) * last / 2;
  if (mapping == "pytorch_half_pixel" && s.output == 1)
    return 0;
  const double offset = mapping == "half_pixel_symmetric" ? (s.input - s.shrink(s.output)) / 2 : 0;
  return offset + s.shrink(position + 0.5) - 0.5;
}

Value nearest(Operation &op, Value x, const Stretch &s, const std::vector<double> &sources) {
  const std::string rounding =
      op.opset() < 11
          ? (s.scale() < 1 ? "ceil" : "floor")
          : op.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  Axes indices(s.output);
  bool repeats = s.output % s.input == 0;
  for (int64_t i = 0; i < s.output; ++i) {
    // A scale is an f32, so the digits of a position beyond those are noise.
    const double source = static_cast<float>(sources[i]);
    const double index = rounding == "floor"               ? std::floor(source)
                         : rounding == "ceil"              ? std::ceil(source)
                         : rounding == "round_prefer_ceil" ? std::floor(source + 0.5)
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

Filter filterFor(Operation &op, const Stretch &s, const std::vector<double> &sources, bool cubic) {
  const double squash = op.flag("antialias") ? std::min(s.scale(), 1.0) : 1;
  const auto reach = static_cast<int64_t>(std::ceil((cubic ? 2 : 1) / squash));
  if (2 * reach > limits::tableEntries / s.output)
    fail<Unsupported>("a filter of more than {} weights is not supported", limits::tableEntries);
  const bool excludes = op.flag("exclude_outside");
  const double a = op.real("cubic_coeff_a", -0.75);
  Filter filter{2 * reach, Axes(2 * reach * s.output), std::vector<double>(2 * reach * s.output)};
  for (int64_t i = 0; i < s.output; ++i) {
    const double source = std::clamp<double>(sources[i], -1, s.input);
    double total = 0;
    for (int64_t tap = 0; tap < filter.taps; ++tap) {
      const int64_t index = static_cast<int64_t>(std::floor(source)) - reach + 1 + tap;
      const double distance = std::abs(index - source) * squash;
      double weight = cubic ? cubicWeight(distance, a) : std::max(1 - distance, 0.0);
      if (excludes && (index < 0 || index >= s.input))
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
                            ? ir::take(x, indexVector(*x.function, indices), s.axis)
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
  const Value all = ir::reshape(terms(0, filter.taps),
                                spliced(x.shape(), s.axis, s.axis + 1, {filter.taps, s.output}));
  return squeeze(ir::reduce(Combine::Sum, all, {s.axis}), {s.axis});
}

void applyScales(std::vector<Stretch> &stretches, const std::vector<double> &scales) {
  if (scales.size() != stretches.size())
    fail("expected {} scales or sizes, found {}", stretches.size(), scales.size());
  for (size_t i = 0; i < scales.size(); ++i) {
    const float size = static_cast<float>(scales[i]) * stretches[i].input;
    if (!(scales[i] > 0) || !(size <= limits::elements))
      fail("cannot scale an axis of size {} by {}", stretches[i].input, scales[i]);
    stretches[i].grown = scales[i];
    stretches[i].output = scales[i] == 1 ? stretches[i].input : static_cast<int64_t>(size);
  }
}

void applySizes(Operation &op, std::vector<Stretch> &stretches, const Shape &sizes) {
  if (sizes.size() != stretches.size())
    fail("expected {} sizes, found {}", stretches.size(), sizes.size());
  checkShape(sizes);
  for (size_t i = 0; i < sizes.size(); ++i) {
    stretches[i].output = sizes[i];
    stretches[i].grown = sizes[i];
    stretches[i].original = std::max<int64_t>(stretches[i].input, 1);
  }
  const std::string policy =
      op.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch")
    return;
  const Stretch chosen = policy == "not_larger" ? std::ranges::min(stretches, {}, &Stretch::scale)
                                                : std::ranges::max(stretches, {}, &Stretch::scale);
  for (Stretch &s : stretches) {
    s.grown = chosen.grown;
    s.original = chosen.original;
    s.output = std::llround(s.input * s.grown / s.original);
  }
}

std::vector<Stretch> readStretches(Operation &op, bool crops) {
  const Value x = op.in(0);
  std::vector<Stretch> stretches;
  for (const int64_t axis : normaliseAxes(op.integers("axes", axisRange(0, x.rank())), x.rank()))
    stretches.push_back({axis, x.shape()[axis]});
  const auto given = [&](size_t input) { return op.has(input) && op.in(input).type().size() > 0; };
  if (op.opset() < 11)
    applyScales(stretches, op.has(1) ? op.knownReals(1) : op.reals("scales"));
  else if (given(2) == given(3))
    fail("expected either scales or sizes, found {}", given(2) ? "both" : "neither");
  else if (given(2))
    applyScales(stretches, op.knownReals(2));
  else
    applySizes(op, stretches, op.knownIntegers(3));
  if (crops) {
    const std::vector<double> region = op.knownReals(1);
    if (region.size() != 2 * stretches.size() ||
        !std::ranges::all_of(region, [](double value) { return std::isfinite(value); }))
      fail("expected {} finite values as the region of interest", 2 * stretches.size());
    for (size_t i = 0; i < stretches.size(); ++i) {
      stretches[i].start = region[i];
      stretches[i].end = region[stretches.size() + i];
    }
  }
  return stretches;
}

Results resize(Operation &op) {
  const DType type = op.in(0).dtype();
  const std::string mode = op.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
  const std::string mapping =
      op.opset() < 11
          ? "asymmetric"
          : op.choice("coordinate_transformation_mode",
                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                       "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  const bool crops = mapping == "tf_crop_and_resize";
  Value x = op.in(0);
  if (mode != "nearest")
    x = isFloat(type) ? widen(x) : ir::convert(x, sizeOf(type) < 4 ? DType::F32 : DType::F64);
  std::optional<Value> outside;
  for (const Stretch &s : readStretches(op, crops)) {
    if (s.output == s.input && (s.input == 0 || (s.scale() == 1 && s.start == 0 && s.end == 1)))
      continue;
    if (s.input == 0)
      fail("axis {} is empty, so it cannot grow", s.axis);
    if (s.output > limits::tableEntries)
      fail<Unsupported>("resizing an axis to more than {} is not supported", limits::tableEntries);
    std::vector<double> sources(s.output);
    std::vector<double> strays(s.output);
    for (int64_t i = 0; i < s.output; ++i) {
      sources[i] = sourceOf(i, s, mapping);
      strays[i] = sources[i] < 0 || static_cast<float>(sources[i]) > s.input - 1;
    }
    x = mode == "nearest" || s.output == 0
            ? nearest(op, x, s, sources)
            : applyFilter(x, s, filterFor(op, s, sources, mode == "cubic"));
    if (crops) {
      const Value stray =
          alongAxis(realVector(op.function(), DType::Bool, strays), s.axis, x.rank());
      outside = outside ? *outside | stray : stray;
    }
  }
  if (outside)
    x = where(*outside, op.real("extrapolation_value"), x);
  return ir::convert(isFloat(x.dtype()) && !isFloat(type) ? round(x) : x, type);
}

} // namespace

Rules resizeRules() { return {{"Resize", resize}, {"Upsample", resize}}; }

} // namespace quadrel::importer
