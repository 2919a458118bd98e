#pragma once

#include "compiler/Options.hpp"
#include "compiler/cuda/Placement.hpp"
#include "lib/cuda/Program.hpp"
#include "lib/ir/Module.hpp"

namespace quadrel::compiler {

/// How many tilings of each product are worth their time in NVRTC.
constexpr int64_t defaultBreadth = 6;

/// Compiles a module to CUDA C++ and library calls. It needs no GPU and none of NVIDIA's
/// libraries, and reads no large weight. Phase::Cuda emits each step's first candidate.
cuda::Program compileForCuda(const ir::Module &module, const cuda::Gpu &gpu, const Options &options,
                             int64_t breadth = defaultBreadth, const Placement &placement = {});

/// Sums one f32 input of `size` elements from every shard. The inputs are those of this rank's.
cuda::Program compileAllReduce(int64_t size, const cuda::Gpu &gpu, const Placement &placement);

} // namespace quadrel::compiler
