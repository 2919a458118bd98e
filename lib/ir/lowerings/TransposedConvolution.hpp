#pragma once

#include "lib/ir/Ops.hpp"

#include <functional>

namespace quadrel::ir {

/// Asked where the quick way is exact only for finite weights: whether to take it. The other way
/// holds every product at once, and the argument says whether those are few.
using TrustsWeights = std::function<bool(bool otherWayIsCheap)>;

/// The whole of a transposed convolution, before any cropping, and perhaps with zeros after it. `x`
/// is [N, C, spatial...], `weights` are [C, O / groups, window...], and the result is channels
/// last.
Value convolveTransposed(Value x, Value weights, const std::vector<Window> &windows, int64_t groups,
                         const TrustsWeights &trustsWeights);

/// The transpose of convolve() with these weights and windows, for an input of those spatial
/// `extents`. Its tensors have their channels last, and nothing is known of the weights' values.
Value convolveBack(Value y, Value weights, const std::vector<Window> &windows, int64_t groups,
                   const Shape &extents);

} // namespace quadrel::ir
