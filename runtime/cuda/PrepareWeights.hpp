#pragma once

#include "runtime/cuda/Kernels.hpp"
#include "runtime/cuda/Weights.hpp"

namespace quadrel::runtime {

struct WeightToLoad {
  const cuda::Buffer *buffer = nullptr;
  DeviceWeight *weight = nullptr;
};

/// Gives each weight its memory and its values, unless another thread does so first. Several are
/// prepared at once, for as long as their scratch memory together stays within a sixteenth of the
/// GPU's, and 2 GiB. One whose scratch memory cannot be had is prepared on the host.
void prepareWeights(const cuda::Program &program, const std::vector<WeightToLoad> &weights,
                    Kernels &kernels, Handle context);

} // namespace quadrel::runtime
