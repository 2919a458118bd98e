// Runs the CUDA C++ that the compiler generates on the host, so that it is tested where there is no
// GPU. It says nothing of speed, of Hopper's kernels, of the libraries or of the CUDA runtime.
#pragma once

#include "lib/cuda/Program.hpp"
#include "runtime/Executable.hpp"

namespace quadrel::emulator {

/// The GPU that programs must be compiled for.
cuda::Gpu gpu();

/// Each task runs this one of its generated candidates, or its last if it has fewer.
std::unique_ptr<runtime::Executable> load(cuda::Program program, size_t candidate = 0);

/// The most generated candidates that a task has.
size_t mostCandidates(const cuda::Program &program);

} // namespace quadrel::emulator
