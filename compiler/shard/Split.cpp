#include "compiler/shard/Split.hpp"

namespace quadrel::compiler {

Split Split::even(int64_t period, int64_t shards, int64_t grain) {
  Split split;
  for (int64_t shard = 0; shard <= shards; ++shard)
    split.bounds.push_back(ceilDiv(period / grain * shard, shards) * grain);
  return split;
}

Split Split::blocks(int64_t period, int64_t shards, int64_t grain) {
  const int64_t even = ceilDiv(period, shards);
  const int64_t block = even > grain ? roundUp(even, grain) : even;
  Split split;
  for (int64_t shard = 0; shard <= shards; ++shard)
    split.bounds.push_back(std::min(shard * block, period));
  return split;
}

Split Split::times(int64_t factor) const {
  Split split = *this;
  for (int64_t &bound : split.bounds)
    bound *= factor;
  return split;
}

std::optional<Split> Split::over(int64_t divisor) const {
  Split split = *this;
  for (int64_t &bound : split.bounds) {
    if (bound % divisor != 0)
      return std::nullopt;
    bound /= divisor;
  }
  return split;
}

std::optional<View> cut(const View &view, int64_t axis, const Split &ofAxis, int64_t shard) {
  Shape shape = view.shape();
  if (shape[axis] % ofAxis.period() != 0)
    return std::nullopt;
  const int64_t periods = shape[axis] / ofAxis.period();
  Shape opened = shape;
  opened[axis] = ofAxis.period();
  opened.insert(opened.begin() + axis, periods);
  shape[axis] = periods * ofAxis.width(shard);
  std::optional<View> part = view.reshaped(opened);
  if (part)
    part = part->sliced(axis + 1, ofAxis.bounds[shard], ofAxis.width(shard), 1);
  return part ? part->reshaped(shape) : std::nullopt;
}

std::optional<View> withinPart(View view, const Split &ofTensor, int64_t shard) {
  const int64_t period = ofTensor.period();
  const int64_t width = ofTensor.width(shard);
  if (width == period)
    return view;
  const int64_t start = (view.offset % period) - ofTensor.bounds[shard];
  int64_t first = start;
  int64_t last = start;
  for (std::vector<Factor> &axis : view.axes)
    for (Factor &factor : axis) {
      if (factor.stride % period == 0)
        factor.stride = factor.stride / period * width;
      else
        (factor.stride < 0 ? first : last) += (factor.extent - 1) * factor.stride;
    }
  if (first < 0 || last >= width)
    return std::nullopt;
  view.offset = (view.offset / period * width) + start;
  // Factors may now be neighbours in memory, and this merges them.
  return view.reshaped(view.shape());
}

std::optional<Split> splitOfAxis(const View &view, int64_t axis, const Split &ofTensor) {
  int64_t below = view.extent(axis);
  for (const Factor factor : view.axes[axis]) {
    below /= factor.extent;
    const auto steps = factor.stride > 0 ? ofTensor.over(factor.stride) : std::nullopt;
    if (steps && factor.extent % steps->period() == 0)
      return steps->times(below);
  }
  return std::nullopt;
}

std::optional<Split> splitOfTensor(const View &view, int64_t axis, const Split &ofAxis) {
  int64_t below = view.extent(axis);
  for (const Factor factor : view.axes[axis]) {
    below /= factor.extent;
    const std::optional<Split> steps = ofAxis.over(below);
    if (steps && factor.stride > 0 && factor.extent % steps->period() == 0)
      return steps->times(factor.stride);
  }
  return std::nullopt;
}

} // namespace quadrel::compiler
