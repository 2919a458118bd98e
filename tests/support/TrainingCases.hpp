// Steps of training on small models, built by hand.
#pragma once

#include "tests/support/Case.hpp"

namespace quadrel::test {

enum class Architecture : std::uint8_t {
  /// Attention, norms and dropout, with a table that is tied to the last layer.
  Transformer,
  /// Convolutions, with batch norm over all the samples that they see.
  Convolutional,
};

/// A step of momentum with a global norm and a trust ratio, on a batch of `samples` in so many
/// micro-batches.
Case trainingCase(Architecture network, uint64_t seed, int64_t samples, int64_t microBatches,
                  int64_t layers = 3);

} // namespace quadrel::test
