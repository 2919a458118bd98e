#pragma once

#include "quadrel/graph/Basics.hpp"

namespace quadrel {
namespace detail {
struct TensorState;
}
} // namespace quadrel

namespace poplar {

enum class UpsampleMethod : std::uint8_t { REPEAT };

/// A view of elements of a graph's variables. No method moves data: each returns another view of
/// the same elements, at a cost that does not grow with their number.
class QUADREL_API Tensor {
public:
  /// Refers to nothing. Using it is a TensorError.
  Tensor() = default;

  bool valid() const { return state_ != nullptr; }
  Type elementType() const;
  unsigned rank() const;
  std::size_t dim(unsigned dimension) const;
  std::vector<std::size_t> shape() const;
  std::size_t numElements() const;
  /// "{2,3}".
  std::string shapeToString() const;
  /// The name of its first variable.
  std::string getDebugStr() const;

  /// Whether its elements, in order, are adjacent elements of one variable.
  bool isContiguous() const;
  /// Whether any element appears twice.
  bool containsAliases() const;
  bool containsConstant() const;
  bool isParallelWriteable() const { return !containsAliases() && !containsConstant(); }
  bool intersectsWith(const Tensor &other) const;

  Tensor operator[](std::size_t index) const;
  Tensor index(ArrayRef<std::size_t> indices) const;
  Tensor slice(std::size_t begin, std::size_t end, unsigned dimension = 0) const;
  Tensor slice(const Interval &interval, unsigned dimension = 0) const {
    return slice(interval.begin(), interval.end(), dimension);
  }
  Tensor slice(ArrayRef<std::size_t> begin, ArrayRef<std::size_t> end) const;
  std::vector<Tensor> slices(ArrayRef<Interval> intervals, unsigned dimension = 0) const;
  /// Every `stride`th index of a dimension.
  Tensor subSample(unsigned stride, unsigned dimension) const;
  Tensor reverse(unsigned dimension) const;

  Tensor reshape(ArrayRef<std::size_t> shape) const;
  /// Replaces the dimensions from `begin` up to `end`.
  Tensor reshapePartial(unsigned begin, unsigned end, ArrayRef<std::size_t> dimensions) const;
  Tensor flatten() const;
  /// Merges the dimensions from `begin` up to `end`.
  Tensor flatten(unsigned begin, unsigned end) const;
  /// Inserts a dimension of size 1 before each of these dimensions.
  Tensor expand(ArrayRef<std::size_t> dimensions) const;
  Tensor squeeze(ArrayRef<std::size_t> dimensions) const;
  /// `count` copies of the tensor, one after another along a dimension.
  Tensor broadcast(unsigned count, unsigned dimension) const;

  /// Each index of a dimension, `count` times over.
  Tensor upsample(unsigned count, unsigned dimension,
                  UpsampleMethod = UpsampleMethod::REPEAT) const {
    return expand({dimension + 1})
        .broadcast(count, dimension + 1)
        .flatten(dimension, dimension + 2);
  }

  /// Dimension i of the result is dimension `permutation[i]`.
  Tensor dimShuffle(ArrayRef<unsigned> permutation) const;
  /// Moves dimension `from[i]` to `to[i]`. The others keep their order.
  Tensor dimShufflePartial(ArrayRef<unsigned> from, ArrayRef<unsigned> to) const;
  Tensor dimRoll(unsigned from, unsigned to = 0) const { return dimShufflePartial({from}, {to}); }
  /// Of a matrix.
  Tensor transpose() const;
  /// The same bits as another type of the same size.
  Tensor reinterpret(const Type &type) const;

  /// Whether the two have the same elements, in the same shape.
  bool operator==(const Tensor &other) const;
  bool operator!=(const Tensor &other) const { return !(*this == other); }

private:
  friend struct detail::Access;

  std::shared_ptr<const detail::TensorState> state_;
};

QUADREL_API Tensor concat(ArrayRef<Tensor> tensors, unsigned dimension = 0);
inline Tensor concat(const Tensor &first, const Tensor &second, unsigned dimension = 0) {
  return concat({first, second}, dimension);
}
/// Adds `second`, which lacks the dimension, as one more index of `first`.
inline Tensor append(const Tensor &first, const Tensor &second, unsigned dimension = 0) {
  return concat(first, second.expand({dimension}), dimension);
}

/// Its type and its shape.
QUADREL_API std::ostream &operator<<(std::ostream &stream, const Tensor &tensor);

} // namespace poplar

namespace quadrel {
using poplar::append;
using poplar::concat;
using poplar::Tensor;
using poplar::UpsampleMethod;
} // namespace quadrel
