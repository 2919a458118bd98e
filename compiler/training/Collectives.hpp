// Collectives among replicas that all run one program. Each is done level by level, in groups of
// about four, starting with the nearest. A reduce-scatter among 8 replicas, numbered 4a + b, is:
//
//   [2, 4, C]   all-to-all among the 4 with the same a, and a sum   ->   [2, 1, C]
//   [1, 2, C]   all-to-all among the 2 with the same b, and a sum   ->   [1, 1, C]
//
// So the program grows with the logarithm of their number, and the far links carry little. An
// all-gather goes through the same levels backwards.
#pragma once

#include "compiler/kernel/Kernel.hpp"

namespace quadrel::compiler {

struct ReplicaCollective {
  enum class Kind : std::uint8_t { ReduceScatter, AllGather, AllReduce };
  Kind kind = Kind::AllReduce;
  TensorId from = 0;
  TensorId to = 0;
  /// The whole tensor falls into runs of this length, and replica r has the r-th part of each.
  int64_t period = 0;
  ir::Combine combine = ir::Combine::Sum;
};

struct ReplicaStep {
  std::variant<Step, ReplicaCollective> action;
  /// Whether it may be put off, so that later collectives can travel with the one that it needs.
  bool mayWait = true;
};

/// The steps, with kernels in place of the collectives. Those that travel together stand together,
/// in buckets of about `bucketBytes`.
std::vector<Step> expandCollectives(std::vector<ReplicaStep> steps, int64_t replicas,
                                    int64_t bucketBytes, KernelProgram &program);

} // namespace quadrel::compiler
