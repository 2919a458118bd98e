// Library operations that reduce, count, pad and sort.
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

using CountedLoopBodyType = std::function<program::Program(const Tensor &)>;

/// Repeats what `body` returns. It is given an UNSIGNED_INT of shape {1}, which counts from `begin`
/// up to, but without, `end`.
inline program::Sequence countedLoop(Graph &graph, std::size_t begin, std::size_t end,
                                     std::size_t step, const CountedLoopBodyType &body,
                                     const DebugContext &debugContext = {}) {
  if (step == 0 || end < begin)
    throw OperationError("countedLoop: the step must be above 0, and the end not below the start");
  const Tensor index =
      graph.addVariable(UNSIGNED_INT, {1}, VariableMappingMethod::LINEAR, debugContext);
  program::Sequence trip{body(index)};
  addInPlace(graph, index, step, trip, debugContext);
  program::Sequence loop;
  fill(graph, index, loop, begin, debugContext);
  loop.add(program::Repeat(static_cast<unsigned>((end - begin + step - 1) / step), trip));
  return loop;
}
inline program::Sequence countedLoop(Graph &graph, std::size_t count,
                                     const CountedLoopBodyType &body,
                                     const DebugContext &debugContext = {}) {
  return countedLoop(graph, 0, count, 1, body, debugContext);
}

/// Counts up from `start`, in row-major order.
QUADREL_API void iota(Graph &graph, const Tensor &tensor, const detail::Number &start,
                      program::Sequence &program, const DebugContext &debugContext = {});
/// Row i of the matrix `encoded` has a 1 in column `indices[i]`, and zeros.
QUADREL_API void encodeOneHot(Graph &graph, const Tensor &indices, const Tensor &encoded,
                              program::Sequence &program, const DebugContext &debugContext = {});
/// With two scalars in the place of 1 and 0.
inline void encodeOneHot(Graph &graph, const Tensor &indices, const Tensor &encoded,
                         program::Sequence &program, const Tensor &on, const Tensor &off,
                         const DebugContext &debugContext = {}) {
  encodeOneHot(graph, indices, encoded, program, debugContext);
  mapInPlace(graph, expr::Select(expr::_2, expr::_3, expr::_1 != 0), {encoded, on, off}, program,
             debugContext);
}

namespace padding {
enum class Type : std::uint8_t { EDGE, REFLECT };
/// Whichever is asked for, a number's padding is one constant on tile 0.
enum class MappingMethod : std::uint8_t { NONE, ZERO, EDGE };
} // namespace padding

/// Padding makes a view, and no step. A negative amount crops. `value` is a number or a scalar.
QUADREL_API Tensor pad(Graph &graph, const Tensor &tensor, const std::vector<std::ptrdiff_t> &lower,
                       const std::vector<std::ptrdiff_t> &upper, const detail::Number &value = 0,
                       padding::MappingMethod = padding::MappingMethod::ZERO);
QUADREL_API Tensor pad(Graph &graph, const Tensor &tensor, const std::vector<std::ptrdiff_t> &lower,
                       const std::vector<std::ptrdiff_t> &upper, const Tensor &value,
                       padding::MappingMethod = padding::MappingMethod::ZERO);
QUADREL_API Tensor pad(Graph &graph, const Tensor &tensor, std::ptrdiff_t lower,
                       std::ptrdiff_t upper, unsigned dimension, const detail::Number &value = 0,
                       padding::MappingMethod = padding::MappingMethod::ZERO);
QUADREL_API Tensor pad(Graph &graph, const Tensor &tensor, std::ptrdiff_t lower,
                       std::ptrdiff_t upper, unsigned dimension, const Tensor &value,
                       padding::MappingMethod = padding::MappingMethod::ZERO);
QUADREL_API Tensor pad(const Tensor &tensor, const std::vector<std::ptrdiff_t> &lower,
                       const std::vector<std::ptrdiff_t> &upper, padding::Type type);
QUADREL_API Tensor pad(const Tensor &tensor, std::ptrdiff_t lower, std::ptrdiff_t upper,
                       unsigned dimension, padding::Type type);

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
inline void sortKeyValueInPlace(Graph &graph, const Tensor &keys, const Tensor &values,
                                unsigned dimension, program::Sequence &program,
                                const DebugContext &debugContext = {}) {
  const Tensor sorted = sortKeyValue(graph, keys, values, dimension, program, debugContext);
  sortInPlace(graph, keys, dimension, program, debugContext);
  program.add(program::Copy(sorted, values));
}

namespace rearrange {

// Each gives back its tensor: a library call lays its operands out for itself, so regrouping them
// first never pays.
inline Tensor regroupIfBeneficial(Graph &, const Tensor &in, const Tensor & /*reference*/,
                                  program::Sequence &, const DebugContext & = {}) {
  return in;
}
inline Tensor regroupIfBeneficial(Graph &, const Tensor &in, std::size_t /*grouping*/,
                                  program::Sequence &, const DebugContext & = {}) {
  return in;
}
inline Tensor regroupIfBeneficial(Graph &, const Tensor &in, const Tensor & /*reference*/,
                                  std::vector<program::Copy> &, ComputeSet,
                                  const DebugContext & = {}) {
  return in;
}

} // namespace rearrange
} // namespace ops
} // namespace quadrel
