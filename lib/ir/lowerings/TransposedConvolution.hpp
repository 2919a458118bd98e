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

} // namespace quadrel::ir
