// Library operations that reduce, index, pad and sort.
#pragma once

#include "quadrel/graph/ElementWise.hpp"

#include <functional>

namespace quadrel {
namespace ops {

enum class Operation : std::uint8_t {
  ADD,
  MUL,
  MIN,
  MAX,
  LOGICAL_AND,
  LOGICAL_OR,
  /// The sum of squares.
  SQUARE_ADD,
  /// log(sum(exp(x))).
  LOG_ADD,
};

struct ReduceParams {
  ReduceParams(Operation op = Operation::ADD, bool update = false, Tensor scale = Tensor())
      : op(op), update(update), scale(std::move(scale)), useScale(this->scale.valid()) {}

  Operation op;
  /// Whether the output's own values are reduced too.
  bool update;
  /// A scalar that multiplies the result; under LOG_ADD, that is added to it.
  Tensor scale;
  bool useScale;
};

/// Where a reduction's steps go: to the end of a Sequence, or into compute sets to Execute in
/// order.
class Steps {
public:
  Steps(program::Sequence &program) : program_(&program) {}
  Steps(std::vector<ComputeSet> &computeSets) : computeSets_(&computeSets) {}

private:
  friend struct detail::Access;

  program::Sequence *program_ = nullptr;
  std::vector<ComputeSet> *computeSets_ = nullptr;
};

/// The result lacks `dimensions`. Halves are summed as floats.
QUADREL_API Tensor reduce(Graph &graph, const Tensor &in, const Type &outType,
                          const std::vector<std::size_t> &dimensions, const ReduceParams &params,
                          Steps steps, const DebugContext &debugContext = {},
                          const OptionFlags &options = {});
inline Tensor reduce(Graph &graph, const Tensor &in, const std::vector<std::size_t> &dimensions,
                     const ReduceParams &params, Steps steps, const DebugContext &debugContext = {},
                     const OptionFlags &options = {}) {
  return reduce(graph, in, in.elementType(), dimensions, params, steps, debugContext, options);
}
/// An output that is on no tile is mapped linearly.
QUADREL_API void reduceWithOutput(Graph &graph, const Tensor &in, const Tensor &out,
                                  const std::vector<std::size_t> &dimensions,
                                  const ReduceParams &params, Steps steps,
                                  const DebugContext &debugContext = {},
                                  const OptionFlags &options = {});
inline Tensor allTrue(Graph &graph, const Tensor &in, program::Sequence &program,
                      const DebugContext &debugContext = {}) {
  return reduce(graph, in.flatten(), {0}, Operation::LOGICAL_AND, program, debugContext);
}

/// `sizes[i]` indices of dimension `dimensions[i]`, from `offsets[i]` on. They wrap around at both
/// ends.
QUADREL_API Tensor dynamicSlice(Graph &graph, const Tensor &tensor, const Tensor &offsets,
                                const std::vector<std::size_t> &dimensions,
                                const std::vector<std::size_t> &sizes, program::Sequence &program,
                                const DebugContext &debugContext = {},
                                const OptionFlags &options = {});
QUADREL_API void dynamicUpdate(Graph &graph, const Tensor &tensor, const Tensor &update,
                               const Tensor &offsets, const std::vector<std::size_t> &dimensions,
                               const std::vector<std::size_t> &sizes, program::Sequence &program,
                               const DebugContext &debugContext = {},
                               const OptionFlags &options = {});

/// Holds nothing: the compiler plans each operation.
struct SlicePlan {};

/// One slice for each offset, of one index of one dimension, stacked along a new first dimension.
/// An offset that is out of range reads zeros, and updates nothing.
QUADREL_API Tensor multiSlice(Graph &graph, const Tensor &tensor, const Tensor &offsets,
                              const std::vector<std::size_t> &dimensions,
                              const std::vector<std::size_t> &sizes, program::Sequence &program,
                              const SlicePlan &plan = {}, const OptionFlags &options = {},
                              const DebugContext &debugContext = {});
QUADREL_API void multiUpdate(Graph &graph, const Tensor &tensor, const Tensor &updates,
                             const Tensor &offsets, const std::vector<std::size_t> &dimensions,
                             const std::vector<std::size_t> &sizes, program::Sequence &program,
                             const SlicePlan &plan = {}, const OptionFlags &options = {},
                             const DebugContext &debugContext = {});
QUADREL_API void multiUpdateAdd(Graph &graph, const Tensor &tensor, const Tensor &updates,
                                const Tensor &offsets, const Tensor &scale,
                                const std::vector<std::size_t> &dimensions,
                                const std::vector<std::size_t> &sizes, program::Sequence &program,
                                const SlicePlan &plan = {}, const OptionFlags &options = {},
                                const DebugContext &debugContext = {});

inline Tensor createSliceableTensor(Graph &graph, const Type &type,
                                    const std::vector<std::size_t> &shape,
                                    const std::vector<std::size_t> & /*dimensions*/,
                                    const std::vector<std::size_t> & /*sizes*/,
                                    std::size_t /*minGrainSize*/ = 0,
                                    const DebugContext &debugContext = {}) {
  return graph.addVariable(type, shape, VariableMappingMethod::LINEAR, debugContext);
}

inline Tensor createSliceableTensor(Graph &graph, const Type &type,
                                    const std::vector<std::size_t> &shape,
                                    const std::vector<std::size_t> &dimensions,
                                    const std::vector<std::size_t> &sizes, const SlicePlan &,
                                    const OptionFlags &, const DebugContext &debugContext = {}) {
  return createSliceableTensor(graph, type, shape, dimensions, sizes, 0, debugContext);
}
inline Tensor createIndicesTensor(Graph &graph, const std::vector<std::size_t> &dimensions,
                                  std::size_t count, const SlicePlan &, const OptionFlags &,
                                  const DebugContext &debugContext = {}) {
  return graph.addVariable(UNSIGNED_INT, {count, dimensions.size()}, VariableMappingMethod::LINEAR,
                           debugContext);
}

/// Repeats what `body` returns. It is given an UNSIGNED_INT of shape {1}, which counts the trips
/// from 0.
inline program::Sequence countedLoop(Graph &graph, std::size_t count,
                                     const std::function<program::Program(const Tensor &)> &body,
                                     const DebugContext &debugContext = {}) {
  const Tensor index =
      graph.addVariable(UNSIGNED_INT, {1}, VariableMappingMethod::LINEAR, debugContext);
  program::Sequence trip{body(index)};
  addInPlace(graph, index, 1, trip, debugContext);
  program::Sequence loop;
  zero(graph, index, loop, debugContext);
  loop.add(program::Repeat(static_cast<unsigned>(count), trip));
  return loop;
}

/// Counts up from `start`, in row-major order.
QUADREL_API void iota(Graph &graph, const Tensor &tensor, const detail::Number &start,
                      program::Sequence &program, const DebugContext &debugContext = {});
/// Row i of the matrix `encoded` has a 1 in column `indices[i]`, and zeros.
QUADREL_API void encodeOneHot(Graph &graph, const Tensor &indices, const Tensor &encoded,
                              program::Sequence &program, const DebugContext &debugContext = {});

namespace padding {
enum class Type : std::uint8_t { EDGE, REFLECT };
} // namespace padding

/// Padding makes a view, and no step. A negative amount crops.
QUADREL_API Tensor pad(Graph &graph, const Tensor &tensor, const std::vector<std::ptrdiff_t> &lower,
                       const std::vector<std::ptrdiff_t> &upper, const detail::Number &value = 0);
QUADREL_API Tensor pad(Graph &graph, const Tensor &tensor, std::ptrdiff_t lower,
                       std::ptrdiff_t upper, unsigned dimension, const detail::Number &value = 0);
QUADREL_API Tensor pad(const Tensor &tensor, const std::vector<std::ptrdiff_t> &lower,
                       const std::vector<std::ptrdiff_t> &upper, padding::Type type);

enum class SortOrder : std::uint8_t { NONE, ASCENDING, DESCENDING };

struct TopKParams {
  TopKParams(unsigned k, bool largest, SortOrder sortOrder, bool stableSort = false)
      : k(k), largest(largest), sortOrder(sortOrder), stableSort(stableSort) {}

  unsigned k;
  bool largest;
  SortOrder sortOrder;
  /// Equal elements keep their order, whatever this says.
  bool stableSort;
};

/// Along the last dimension: the values, and their UNSIGNED_INT indices.
QUADREL_API std::pair<Tensor, Tensor> topKWithPermutation(Graph &graph, program::Sequence &program,
                                                          const Tensor &tensor,
                                                          const TopKParams &params,
                                                          const DebugContext &debugContext = {});
QUADREL_API Tensor topK(Graph &graph, program::Sequence &program, const Tensor &tensor,
                        const TopKParams &params, const DebugContext &debugContext = {});

/// The values, in the ascending order of their keys.
QUADREL_API Tensor sortKeyValue(Graph &graph, const Tensor &keys, const Tensor &values,
                                unsigned dimension, program::Sequence &program,
                                const DebugContext &debugContext = {});
inline Tensor sort(Graph &graph, const Tensor &tensor, unsigned dimension,
                   program::Sequence &program, const DebugContext &debugContext = {}) {
  return sortKeyValue(graph, tensor, tensor, dimension, program, debugContext);
}
inline void sortInPlace(Graph &graph, const Tensor &tensor, unsigned dimension,
                        program::Sequence &program, const DebugContext &debugContext = {}) {
  const Tensor sorted = sort(graph, tensor, dimension, program, debugContext);
  program.add(program::Copy(sorted, tensor));
}

} // namespace ops
} // namespace quadrel
