// A GPU's kernels want a weight in the product's type, stored as [columns, depth], and the weights
// of Q, K and V side by side. The compiler arranges constants so when it loads them. A framework
// passes its weights as arguments instead, in its own form, and mostly the same ones call after
// call. So the arranging becomes a function of its own, which runs only when one of those arguments
// has changed.
#pragma once

#include "quadrel/core/Device.hpp"

namespace quadrel::core::detail {

struct PreparedWeights {
  /// From the inputs numbered in `sources` to the arranged weights.
  Model preparation;
  std::vector<size_t> sources;
  /// Its inputs are the model's own, and then the arranged weights.
  Model rest;
};

/// Nothing if the model has too few such weights to gain, or so many bytes of them that a second
/// copy would matter. A donated input changes in every run, so it is left alone.
std::optional<PreparedWeights> splitOffWeights(const Model &model, const Donations &donations);

} // namespace quadrel::core::detail
