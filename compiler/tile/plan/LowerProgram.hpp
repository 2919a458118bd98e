#pragma once

#include "compiler/tile/plan/LowerKernel.hpp"

namespace quadrel::compiler {

/// The tables that the builder's steps refer to.
struct Lowered {
  std::vector<OpReport> ops;
  std::vector<CodeletSpec> codelets;
  std::vector<tile::Remote> remotes;
};

/// Plans every kernel, and gives the builder the whole program: copy in, the steps, copy out.
Lowered lowerProgram(const KernelProgram &program, DType partials, MemoryPolicy policy,
                     Planner &planner, Builder &builder);

} // namespace quadrel::compiler
