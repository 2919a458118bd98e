#include "compiler/cuda/shard/Ways.hpp"

#include "compiler/kernel/KernelAxes.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {

std::vector<Way> waysOf(const Kernel &kernel) {
  std::vector<KernelAxis> axes = axesOf(kernel);
  // Of ways that are equally good, the first is taken: the batch, and then a product's columns.
  std::reverse(axes.begin() + 1, axes.begin() + std::ssize(kernel.shape));
  std::vector<Way> ways;
  for (const KernelAxis &axis : axes) {
    // An all-reduce can only sum, and each shard must have its own part of every input.
    const bool isSummed = axis.kind == AxisKind::Reduced && !axis.inResult &&
                          std::ranges::count(axis.inInputs, std::optional<int64_t>()) == 0;
    if (axis.kind == AxisKind::Parallel || isSummed)
      ways.push_back({axis.inResult, axis.inInputs});
  }
  return ways;
}

} // namespace quadrel::compiler::gpu
