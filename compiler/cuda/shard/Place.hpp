#pragma once

#include "compiler/cuda/shard/Sharded.hpp"
#include "lib/cuda/Program.hpp"

namespace quadrel::compiler::gpu {

/// One rank's part of a program, and how the whole is laid out.
struct Placed {
  KernelProgram program;
  cuda::Arrangement arrangement;
};

/// Shards a program as asked, or in the way that is estimated to be fastest. Every rank comes to
/// the same choice. Throws an InputError if the batch is too small for data parallelism.
Placed place(KernelProgram program, const Placement &placement, int64_t memoryBytes);

/// The same for a step of training, with the recomputation that it asks for or needs.
Placed placeTraining(KernelProgram program, const ir::TrainingStep &training, Placement placement,
                     int64_t memoryBytes);

/// A program that sums one f32 input of `size` elements from each shard, as its output.
KernelProgram allReduceOfRank(int64_t size, const Placement &placement);

} // namespace quadrel::compiler::gpu
