// Padding is a view that joins a tensor to its borders.
#include "poplar/api/Access.hpp"
#include "quadrel/graph/Operations.hpp"
#include "quadrel/graph/Utilities.hpp"

namespace quadrel::ops {

using namespace detail;

namespace {

/// Crops a dimension, then joins to it what `border` gives for each side.
template <typename Border>
Tensor padDimension(const Tensor &whole, ptrdiff_t lower, ptrdiff_t upper, unsigned dimension,
                    const Border &border) {
  const auto size = static_cast<ptrdiff_t>(whole.dim(dimension));
  if (std::max(lower, upper) > INT32_MAX || lower < -size || upper < -size ||
      std::min<ptrdiff_t>(lower, 0) + std::min<ptrdiff_t>(upper, 0) < -size)
    fail<OperationError>("pad: dimension {} of shape {} cannot be padded by {} and {}", dimension,
                         whole.shapeToString(), lower, upper);
  std::vector<Tensor> parts{
      whole.slice(std::max<ptrdiff_t>(-lower, 0), size + std::min<ptrdiff_t>(upper, 0), dimension)};
  if (upper > 0)
    parts.push_back(border(whole, upper, dimension));
  if (lower > 0)
    parts.insert(parts.begin(),
                 border(whole.reverse(dimension), lower, dimension).reverse(dimension));
  return concat(parts, dimension);
}

template <typename Border>
Tensor padAll(Tensor tensor, const std::vector<ptrdiff_t> &lower,
              const std::vector<ptrdiff_t> &upper, const Border &border) {
  if (lower.size() != upper.size() || lower.size() > tensor.rank())
    fail<OperationError>("pad: a tensor of shape {} is given {} lower and {} upper amounts",
                         tensor.shapeToString(), lower.size(), upper.size());
  for (unsigned axis = 0; axis < lower.size(); ++axis)
    tensor = padDimension(tensor, lower[axis], upper[axis], axis, border);
  return tensor;
}

// Each of these gives the border after a tensor.

auto scalarBorder(const Tensor &like, const Tensor &value) {
  if (value.numElements() != 1 || value.elementType() != like.elementType())
    fail<OperationError>("pad: expected one {} to pad with, found {} of {}",
                         like.elementType().toString(), value.numElements(),
                         value.elementType().toString());
  return [value](const Tensor &tensor, size_t count, unsigned dimension) {
    Tensor border = value.reshape({});
    std::vector<size_t> shape = tensor.shape();
    shape[dimension] = count;
    util::broadcastToMatch(border, shape);
    return border;
  };
}

auto constantBorder(Graph &graph, const Number &value) {
  return [&graph, &value](const Tensor &tensor, size_t count, unsigned dimension) {
    const Tensor scalar = addVariable(*Access::state(graph).shared,
                                      {.name = "padding",
                                       .isConstant = true,
                                       .initial = bytesOf(value.numbers(), viewOf(tensor).type)},
                                      tensor.elementType(), {});
    graph.setTileMapping(scalar, 0);
    return scalarBorder(tensor, scalar)(tensor, count, dimension);
  };
}

auto ownBorder(padding::Type type) {
  return [type](const Tensor &whole, size_t count, unsigned dimension) {
    const size_t size = whole.dim(dimension);
    if (size <= (type == padding::Type::EDGE ? 0 : count))
      fail<OperationError>("pad: dimension {} has {} indices, too few to pad by {} from them",
                           dimension, size, count);
    return type == padding::Type::EDGE
               ? whole.slice(size - 1, size, dimension).broadcast(count, dimension)
               : whole.reverse(dimension).slice(1, count + 1, dimension);
  };
}

} // namespace

Tensor pad(Graph &graph, const Tensor &tensor, const std::vector<ptrdiff_t> &lower,
           const std::vector<ptrdiff_t> &upper, const Number &value, padding::MappingMethod) {
  return padAll(tensor, lower, upper, constantBorder(graph, value));
}

Tensor pad(Graph &, const Tensor &tensor, const std::vector<ptrdiff_t> &lower,
           const std::vector<ptrdiff_t> &upper, const Tensor &value, padding::MappingMethod) {
  return padAll(tensor, lower, upper, scalarBorder(tensor, value));
}

Tensor pad(Graph &graph, const Tensor &tensor, ptrdiff_t lower, ptrdiff_t upper, unsigned dimension,
           const Number &value, padding::MappingMethod) {
  return padDimension(tensor, lower, upper, dimension, constantBorder(graph, value));
}

Tensor pad(Graph &, const Tensor &tensor, ptrdiff_t lower, ptrdiff_t upper, unsigned dimension,
           const Tensor &value, padding::MappingMethod) {
  return padDimension(tensor, lower, upper, dimension, scalarBorder(tensor, value));
}

Tensor pad(const Tensor &tensor, const std::vector<ptrdiff_t> &lower,
           const std::vector<ptrdiff_t> &upper, padding::Type type) {
  return padAll(tensor, lower, upper, ownBorder(type));
}

Tensor pad(const Tensor &tensor, ptrdiff_t lower, ptrdiff_t upper, unsigned dimension,
           padding::Type type) {
  return padDimension(tensor, lower, upper, dimension, ownBorder(type));
}

} // namespace quadrel::ops
