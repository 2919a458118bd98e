// With few queries and many keys, as in a step of decoding, an attention leaves most of the GPU
// idle. So its keys are cut into parts. One kernel attends to each part, and a second merges them.
#pragma once

#include "compiler/cuda/Writer.hpp"

namespace quadrel::compiler::gpu {

class KeyParts {
public:
  /// Cuts `steps` steps of keys into at most `wanted` parts, none of them empty.
  KeyParts(int64_t steps, int64_t wanted);

  int64_t count() const { return count_; }
  int64_t stepsInEach() const { return stepsInEach_; }

  /// Defines PARTS, PART_STEPS and `keepPart`, which kernels/parts.cuh explains, and `stepsInPart`,
  /// which shares out the keys that a sample has. It follows the epilogue.
  void write(Writer &writer, Context &context, const Kernel &kernel);
  /// The launch that write() was for, and the merge if there are several parts.
  cuda::Candidate candidate(Context &context, const Kernel &kernel, const std::string &name,
                            const cuda::KernelLaunch &launch) const;

private:
  /// What the kernel that attends and the one that merges both need.
  void writeShared(Writer &writer, const Kernel &kernel) const;

  int64_t stepsInEach_;
  int64_t count_;
  cuda::BufferId sums_ = -1;
  cuda::BufferId shares_ = -1;
};

} // namespace quadrel::compiler::gpu
