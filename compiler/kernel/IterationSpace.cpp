#include "compiler/kernel/IterationSpace.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace quadrel::compiler {

Shape Access::strides(const Shape &block) const {
  Shape result(dims.size());
  int64_t stride = 1;
  for (size_t dim = dims.size(); dim-- > 0;) {
    const Index &index = dims[dim];
    const bool whole = index.axis == Index::none;
    const int64_t extent = whole ? operand.view.extent(dim) : index.span(block[index.axis]);
    result[dim] = whole && extent == 1 ? 0 : stride;
    stride *= extent;
  }
  return result;
}

Box Access::readBox(const Box &window) const {
  Box read = Box::whole(operand.view.shape());
  for (size_t dim = 0; dim < dims.size(); ++dim)
    if (const Index &index = dims[dim]; index.axis != Index::none) {
      read.low[dim] = std::max<int64_t>(index.origin + (window.low[index.axis] * index.scale), 0);
      read.high[dim] = std::min(read.high[dim], index.origin + index.span(window.high[index.axis]));
    }
  return read;
}

void Access::transpose(const Axes &permutation) {
  operand.view = operand.view.transposed(permutation);
  const std::vector<Index> before = dims;
  for (size_t dim = 0; dim < dims.size(); ++dim)
    dims[dim] = before[permutation[dim]];
}

void Access::dropBroadcasts() {
  for (size_t dim = 0; dim < dims.size(); ++dim)
    if (operand.view.stride(dim) == 0) {
      operand.view.axes[dim].clear();
      dims[dim] = {};
    }
}

const Access &IterationSpace::operand(size_t index) const {
  return index < inputs.size() ? inputs[index] : extras[index - inputs.size()];
}

std::optional<int64_t> IterationSpace::reducedAxis() const {
  const auto found = std::ranges::find(axes, Role::Reduced, &Axis::role);
  return found == axes.end() ? std::nullopt : std::optional<int64_t>(found - axes.begin());
}

Shape IterationSpace::extents() const {
  Shape result;
  for (const Axis &axis : axes)
    result.push_back(axis.extent);
  return result;
}

Shape IterationSpace::resultShape() const {
  Shape result;
  for (const int64_t axis : resultAxes)
    result.push_back(axes[axis].extent);
  return result;
}

std::vector<TensorId> IterationSpace::reads() const {
  std::set<TensorId> tensors;
  for (size_t i = 0; i < operandCount(); ++i)
    tensors.insert(operand(i).operand.tensor);
  return {tensors.begin(), tensors.end()};
}

Box IterationSpace::resultBox(const Box &window) const {
  Box box;
  for (const int64_t axis : resultAxes) {
    box.low.push_back(window.low[axis]);
    box.high.push_back(window.high[axis]);
  }
  return box;
}

IterationSpace parallelSpace(const Shape &shape) {
  IterationSpace space;
  for (const int64_t extent : shape) {
    space.resultAxes.push_back(std::ssize(space.axes));
    space.axes.push_back({fmt::format("d{}", space.axes.size()), extent});
  }
  return space;
}

Access accessOf(Operand operand, DType type, const Axes &axes) {
  Access access{std::move(operand), type};
  for (const int64_t axis : axes)
    access.dims.push_back({axis});
  return access;
}

} // namespace quadrel::compiler
