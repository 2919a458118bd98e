// How a run of indices, along an axis or through a whole tensor, is dealt to shards. Shard s has
// each index i with bounds[s] <= i % period < bounds[s + 1], and keeps them densely, in order.
//
// The queries, keys and values of 12 heads of 64 lie side by side in a tensor of [128, 2304]. With
// bounds {0, 384, 768}, each of two shards has 6 heads of all three, as a tensor of [128, 1152].
#pragma once

#include "compiler/kernel/View.hpp"

namespace quadrel::compiler {

struct Split {
  /// They rise from 0 to the period. Only blocks() leaves a shard with nothing.
  Axes bounds;

  /// Nearly equal shares, in whole grains. There must be a grain for each shard.
  static Split even(int64_t period, int64_t shards, int64_t grain = 1);

  /// Equal blocks, of whole grains where they are larger than one. The last may be short or empty.
  static Split blocks(int64_t period, int64_t shards, int64_t grain);

  int64_t shards() const { return std::ssize(bounds) - 1; }
  int64_t period() const { return bounds.back(); }
  int64_t width(int64_t shard) const { return bounds[shard + 1] - bounds[shard]; }
  Split times(int64_t factor) const;
  /// None unless every bound divides.
  std::optional<Split> over(int64_t divisor) const;

  auto operator<=>(const Split &) const = default;
};

/// What a view reads at a shard's indices of an axis. None if no view can say that.
std::optional<View> cut(const View &view, int64_t axis, const Split &ofAxis, int64_t shard);

/// The view, in a shard's part of its tensor. None if it reads outside that part.
std::optional<View> withinPart(View view, const Split &ofTensor, int64_t shard);

// These two propose the split that matches the other one. Only cut() and withinPart() prove it.
std::optional<Split> splitOfAxis(const View &view, int64_t axis, const Split &ofTensor);
std::optional<Split> splitOfTensor(const View &view, int64_t axis, const Split &ofAxis);

} // namespace quadrel::compiler
