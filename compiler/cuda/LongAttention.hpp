// Writes kernels/pingpong.cuh: attention in f16 or bf16 on Hopper, for many queries and many keys.
#pragma once

#include "compiler/cuda/AttentionPlan.hpp"

namespace quadrel::compiler::gpu {

/// The likeliest first, or none if that kernel cannot do the problem or has no hope of winning.
Candidates longAttentionCandidates(Context &context, const AttentionProblem &problem);
/// Whether that kernel can do the problem, and is sure to be the fastest.
bool isLongAttention(const cuda::Gpu &gpu, const AttentionProblem &problem);
/// Whether the kernel is an attention that should compute its queries as it reads them. Only that
/// kernel and the plainest can.
bool computesQueries(const Context &context, const Kernel &kernel);

} // namespace quadrel::compiler::gpu
