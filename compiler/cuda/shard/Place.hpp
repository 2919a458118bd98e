#pragma once

#include "compiler/cuda/shard/Sharded.hpp"

namespace quadrel::compiler::gpu {

/// One rank's part of a program, and how the whole is laid out.
struct Placed {
  RankProgram program;
  cuda::Arrangement arrangement;
};

/// Shards a program as asked, or in the way that is estimated to be fastest. Every rank comes to
/// the same choice. Throws an InputError if the batch is too small for data parallelism.
Placed place(KernelProgram program, const Placement &placement, int64_t memoryBytes);

/// A program that sums one f32 input of `size` elements from each shard, as its output.
RankProgram allReduceOfRank(int64_t size, const Placement &placement);

/// Puts each transfer in the place of its stand-in.
void replaceStandIns(cuda::Program &program, std::map<TensorId, cuda::Transfer> transfers);

} // namespace quadrel::compiler::gpu
