// A division of a kernel's iteration space, as splits of the kernel's own views.
#pragma once

#include "compiler/shard/Division.hpp"

namespace quadrel::compiler {

struct AxisSplit {
  int64_t axis = 0;
  Split split;
};

/// An operand, and what each shard reads of it.
struct CutOperand {
  /// None if every shard reads all of it.
  std::optional<AxisSplit> along;
  /// By shard, in the whole tensor.
  std::vector<View> views;
};

struct KernelCut {
  /// None if the shards give partial sums.
  std::optional<AxisSplit> result;
  /// The inputs, then the extras.
  std::vector<CutOperand> operands;

  /// The shape of a shard's results, given that of the whole.
  Shape shapeOf(Shape whole, int64_t shard) const;
};

/// None if an operand could be given the space's shape only by a copy.
std::optional<IterationSpace> spaceWithoutCopies(const KernelProgram &program,
                                                 const Kernel &kernel);

/// None unless each shard's part is the same kernel again, on views of the same operands. Views are
/// made for the first `mostViews` shards.
std::optional<KernelCut> cutOf(const Kernel &kernel, const IterationSpace &space,
                               const Division &division, int64_t mostViews = INT64_MAX);

} // namespace quadrel::compiler
