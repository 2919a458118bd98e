#pragma once

#include "lib/cuda/Gpu.hpp"

namespace quadrel::runtime {

/// Describes GPU `ordinal`. Throws a DeviceError that says what is missing: the driver, any GPU,
/// or this one.
cuda::Gpu probeGpu(int ordinal = 0);

/// Every GPU, by ordinal; none where there is no driver. Like probeGpu(), it starts CUDA, after
/// which a forked process cannot use a GPU.
std::vector<cuda::Gpu> listGpus();
/// The same list. Unless CUDA has started in this process, a short-lived child asks the driver.
std::vector<cuda::Gpu> listGpusWithoutStarting();
/// As probeGpu(), from such a list.
cuda::Gpu chooseGpu(const std::vector<cuda::Gpu> &gpus, int ordinal);

/// Adds a Python environment's site-packages to the places where NVRTC, cuBLASLt and cuDNN are
/// looked for, under nvidia/. It has no effect on a library that is already loaded.
void addPackageFolder(const std::string &sitePackages);

} // namespace quadrel::runtime
