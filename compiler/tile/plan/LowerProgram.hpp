#pragma once

#include "compiler/tile/plan/LowerKernel.hpp"

namespace quadrel::compiler {

/// How freely a lowering spends memory for speed.
struct MemoryPolicy {
  /// The share of a tile's free memory that one op may take.
  double memoryShare = 1;
  /// A weight stays where it is read if its blocks are at most this many times an even share.
  double pinSlack = 1;
};

/// From the quickest to the leanest.
constexpr MemoryPolicy memoryPolicies[] = {
    {0.85, 1.34}, {0.6, 1.03}, {0.45, 1.03}, {0.3, 1.03}, {0.15, 1.03}};

/// The tables that the builder's steps refer to.
struct Lowered {
  std::vector<OpReport> ops;
  std::vector<CodeletSpec> codelets;
  /// A tile's even share of the weights.
  int64_t weightBytes = 0;
  std::vector<tile::Remote> remotes;
};

/// Plans every kernel, and gives the builder the whole program: copy in, the steps, copy out.
Lowered lowerProgram(const KernelProgram &program, DType partials, MemoryPolicy policy,
                     Planner &planner, Builder &builder);

} // namespace quadrel::compiler
