#pragma once

#include "runtime/Machine.hpp"
#include "runtime/cuda/CudaExecutable.hpp"

namespace quadrel::runtime {

/// A hand-mapped executable on a GPU, which holds the used part of every tile's memory. An exchange
/// is one launch, and so is a compute set, with a thread for each worker of each vertex. The
/// executable must outlive it.
std::unique_ptr<Machine> makeCudaMachine(const mapped::Executable &executable,
                                         const CudaOptions &options);

} // namespace quadrel::runtime
