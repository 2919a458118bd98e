#pragma once

#include "runtime/cuda/CudaExecutable.hpp"
#include "runtime/cuda/Problems.hpp"

namespace quadrel::runtime {

/// Chooses for each problem that has no choice, by measurement, and tells the cache.
///
/// Each candidate is checked against the plainest on random inputs, and timed alone. A short
/// kernel's time depends on its neighbours and on what they leave in the GPU's cache, so the best
/// few are then compared within the whole program. Scratch memory stands in for the buffers of its
/// parameters; if there is no room for that, it chooses nothing.
void tune(Site &site, Problems &problems, const std::function<void(const Trial &)> &observe);

} // namespace quadrel::runtime
