// Resize and Upsample.

#include "lib/ir/lowerings/Resize.hpp"

#include "onnx-import/Limits.hpp"
#include "onnx-import/rules/Rules.hpp"

#include <cmath>

namespace quadrel::importer {
namespace {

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
    const double size = s.input * s.grown / s.original;
    if (size > limits::elements)
      fail("cannot scale an axis of size {} by {}", s.input, s.scale());
    s.output = std::llround(size);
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

Results resizeInput(Operation &op) {
  const std::string mode = op.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
  Resampling how{.mode = mode == "nearest" ? Resampling::Mode::Nearest
                         : mode == "cubic" ? Resampling::Mode::Cubic
                                           : Resampling::Mode::Linear,
                 .mapping = Resampling::Mapping::Asymmetric,
                 .rounding = Resampling::Rounding::ByScale,
                 .antialias = op.flag("antialias"),
                 .excludesOutside = op.flag("exclude_outside"),
                 .cubicCoefficient = op.real("cubic_coeff_a", -0.75),
                 .outside = op.real("extrapolation_value", 0)};
  if (op.opset() >= 11)
    how.mapping = choiceOf<Resampling::Mapping>(
        op, "coordinate_transformation_mode",
        {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
         "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  if (op.opset() >= 11 && mode == "nearest")
    how.rounding = choiceOf<Resampling::Rounding>(
        op, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  return resize(op.in(0), readStretches(op, how.mapping == Resampling::Mapping::Crop), how);
}

} // namespace

Rules resizeRules() { return {{"Resize", resizeInput}, {"Upsample", resizeInput}}; }

} // namespace quadrel::importer
