#include "compiler/shard/Cut.hpp"

#include <algorithm>

namespace quadrel::compiler {
namespace {

/// The split of one axis of `shape` that is the split of `dim` in `reshaped`.
std::optional<AxisSplit> splitBeforeReshape(const Shape &shape, const Shape &reshaped, int64_t dim,
                                            const Split &split) {
  const Split ofElements = split.times(rowMajorStrides(reshaped)[dim]);
  const View dense = View::contiguous(shape);
  for (int64_t axis = 0; axis < dense.rank(); ++axis)
    if (std::optional<Split> own = splitOfAxis(dense, axis, ofElements))
      return AxisSplit{axis, std::move(*own)};
  return std::nullopt;
}

std::optional<CutOperand> cutOperand(const View &view, const Access &access, int64_t extent,
                                     const Division &division, int64_t shards) {
  const Split &split = division.split;
  const auto index = std::ranges::find(access.dims, division.axis, &Index::axis);
  if (index == access.dims.end())
    return CutOperand{std::nullopt, std::vector(shards, view)};
  // Under a window, or in a piece of a concatenation, a shard reads other indices than its own.
  const int64_t dim = index - access.dims.begin();
  if (index->scale != 1 || index->reach != 1 || index->origin != 0 ||
      access.operand.view.extent(dim) != extent)
    return std::nullopt;
  CutOperand operand{splitBeforeReshape(view.shape(), access.operand.view.shape(), dim, split)};
  if (!operand.along)
    return std::nullopt;
  for (int64_t shard = 0; shard < shards; ++shard) {
    std::optional<View> part = cut(view, operand.along->axis, operand.along->split, shard);
    if (!part)
      return std::nullopt;
    operand.views.push_back(std::move(*part));
  }
  return operand;
}

} // namespace

Shape KernelCut::shapeOf(Shape whole, int64_t shard) const {
  if (result)
    whole[result->axis] = whole[result->axis] / result->split.period() * result->split.width(shard);
  return whole;
}

std::optional<IterationSpace> spaceWithoutCopies(const KernelProgram &program,
                                                 const Kernel &kernel) {
  bool needsCopy = false;
  IterationSpace space = iterationSpaceOf(
      kernel, [&](TensorId tensor) { return program.tensors[tensor].type.dtype; },
      [&](const Operand &operand, const Shape &shape) {
        const std::optional<View> view = operand.view.reshaped(shape);
        needsCopy |= !view;
        return Operand{operand.tensor, view.value_or(View::contiguous(shape))};
      });
  return needsCopy ? std::nullopt : std::optional(std::move(space));
}

std::optional<KernelCut> cutOf(const Kernel &kernel, const IterationSpace &space,
                               const Division &division, int64_t mostViews) {
  const Axis &axis = space.axes[division.axis];
  if (axis.role == Role::Indivisible || axis.isPositional ||
      axis.extent % division.split.period() != 0)
    return std::nullopt;
  KernelCut cut;
  if (axis.role == Role::Parallel) {
    const int64_t dim =
        std::ranges::find(space.resultAxes, division.axis) - space.resultAxes.begin();
    cut.result = splitBeforeReshape(kernel.shape, space.resultShape(), dim, division.split);
    if (!cut.result)
      return std::nullopt;
  }
  for (const std::vector<Operand> *operands : {&kernel.inputs, &kernel.extras})
    for (const Operand &operand : *operands) {
      std::optional<CutOperand> own =
          cutOperand(operand.view, space.operand(cut.operands.size()), axis.extent, division,
                     std::min(division.split.shards(), mostViews));
      if (!own)
        return std::nullopt;
      cut.operands.push_back(std::move(*own));
    }
  return cut;
}

} // namespace quadrel::compiler
