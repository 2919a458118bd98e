// How one weight is made on the GPU from the bytes that the model stores: uploads into scratch
// memory, and launches of one kernel, `prepare`, which takes its shapes as arguments. A matrix of
// f32 that a product wants transposed and in f16 takes an upload and two jobs:
//
//   upload   the matrix             -> scratch
//   job      convert, scratch       -> scratch
//   job      copy, scratch (turned) -> the weight
#pragma once

#include "lib/ir/Function.hpp"

#include <array>

namespace quadrel::cuda {

/// Bytes of a value that the host has: a constant, or what the reference evaluator computes.
struct Upload {
  ir::ValueId value;
  int64_t firstByte = 0;
  int64_t bytes = 0;
  /// In the scratch memory.
  int64_t offset = 0;
};

/// Elements in the scratch memory, or in the weight itself.
struct JobOperand {
  static constexpr size_t mostAxes = 8;

  bool isInWeight = false;
  /// Of element 0, in bytes.
  int64_t offset = 0;
  /// From major to minor. Strides count elements.
  Shape extents;
  Axes strides;
};

/// A thread for each of `count` elements.
struct Job {
  static constexpr int64_t threads = 256;

  /// A case of the kernel's switch.
  uint64_t operation = 0;
  int64_t count = 0;
  /// The result, and then up to three that it is made from.
  std::vector<JobOperand> operands;
  /// What a fill writes; or a gather's extent and stride along its axis.
  std::array<int64_t, 2> constants{};

  int64_t blocks() const { return ceilDiv(count, threads); }
  /// The struct that kernels/prepare.cuh takes, given two addresses.
  std::vector<uint64_t> arguments(uint64_t scratch, uint64_t weight) const;
};

struct Preparation {
  std::vector<std::variant<Upload, Job>> steps;
  int64_t scratchBytes = 0;
};

} // namespace quadrel::cuda
