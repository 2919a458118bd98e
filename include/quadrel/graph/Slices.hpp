// Library operations that move elements to and from places that data decides. Three options say
// what an offset means that is out of range:
//
//   "remapOutOfBoundIndices"   it is taken as 0, whatever the other two say
//   "paddingIndexUsed"         it reads zeros, and updates nothing; the dimension's size is valid
//   "validateIndices"          in the `multi` operations, it ends the run with a RunError
#pragma once

#include "quadrel/graph/ElementWise.hpp"

namespace popops {

/// Holds nothing: the compiler plans each operation.
class SlicePlan {};

} // namespace popops

namespace quadrel {
namespace ops {

using popops::SlicePlan;

#define QUADREL_SLICES                                                                             \
  const std::vector<std::size_t> &dimensions, const std::vector<std::size_t> &sizes

/// `sizes[i]` indices of dimension `dimensions[i]`, from `offsets[i]` on. They wrap around at both
/// ends. With no option so do the offsets, but an update that starts past the end writes nothing.
QUADREL_API Tensor dynamicSlice(Graph &graph, const Tensor &tensor, const Tensor &offsets,
                                QUADREL_SLICES, program::Sequence &program,
                                const DebugContext &debugContext = {},
                                const OptionFlags &options = {});
inline void dynamicSliceWithOutput(Graph &graph, const Tensor &output, const Tensor &tensor,
                                   const Tensor &offsets, QUADREL_SLICES,
                                   program::Sequence &program,
                                   const DebugContext &debugContext = {},
                                   const OptionFlags &options = {}) {
  const Tensor slice =
      dynamicSlice(graph, tensor, offsets, dimensions, sizes, program, debugContext, options);
  mapWithOutput(graph, expr::_1, {slice}, output, program, debugContext);
}
QUADREL_API void dynamicUpdate(Graph &graph, const Tensor &tensor, const Tensor &update,
                               const Tensor &offsets, QUADREL_SLICES, program::Sequence &program,
                               const DebugContext &debugContext = {},
                               const OptionFlags &options = {});

#define QUADREL_TAIL                                                                               \
  QUADREL_SLICES, program::Sequence &program,                                                      \
      const SlicePlan &plan = {}, const OptionFlags &options = {},                                 \
                      const DebugContext &debugContext = {}

/// One slice for each offset, of one index of one dimension, stacked along a new first dimension.
/// With no option, an offset that is out of range reads zeros, and updates nothing.
QUADREL_API Tensor multiSlice(Graph &graph, const Tensor &tensor, const Tensor &offsets,
                              QUADREL_TAIL);
QUADREL_API void multiUpdate(Graph &graph, const Tensor &tensor, const Tensor &updates,
                             const Tensor &offsets, QUADREL_TAIL);
QUADREL_API void multiUpdateAdd(Graph &graph, const Tensor &tensor, const Tensor &updates,
                                const Tensor &offsets, const Tensor &scale, QUADREL_TAIL);
QUADREL_API void multiUpdateMax(Graph &graph, const Tensor &tensor, const Tensor &updates,
                                const Tensor &offsets, QUADREL_TAIL);
QUADREL_API void multiUpdateMul(Graph &graph, const Tensor &tensor, const Tensor &updates,
                                const Tensor &offsets, QUADREL_TAIL);

#undef QUADREL_TAIL

/// With offsets that are known now. One that no option allows is an OperationError.
QUADREL_API Tensor multiSlice(Graph &graph, const Tensor &tensor, ArrayRef<unsigned> offsets,
                              std::size_t dimension, program::Sequence &program,
                              const DebugContext &debugContext = {},
                              const OptionFlags &options = {});
QUADREL_API void multiUpdateAdd(Graph &graph, const Tensor &tensor, const Tensor &updates,
                                ArrayRef<unsigned> offsets, const Tensor &scale,
                                std::size_t dimension, program::Sequence &program,
                                const DebugContext &debugContext = {},
                                const OptionFlags &options = {});

/// A variable that these operations use where it lies, so that they cost what they move. They work
/// on a copy of any other, and on one that is too large for a chip.
QUADREL_API Tensor createSliceableTensor(Graph &graph, const Type &type,
                                         const std::vector<std::size_t> &shape, QUADREL_SLICES,
                                         std::size_t minGrainSize = 0,
                                         const DebugContext &debugContext = {});
inline Tensor createSliceableTensor(Graph &graph, const Type &type,
                                    const std::vector<std::size_t> &shape, QUADREL_SLICES,
                                    const SlicePlan &, const OptionFlags &,
                                    const DebugContext &debugContext = {}) {
  return createSliceableTensor(graph, type, shape, dimensions, sizes, 0, debugContext);
}
/// With room for `counts[i]` such slices along `dimensions[i]`.
QUADREL_API Tensor createSliceableTensorFromSlice(Graph &graph, const Tensor &slice,
                                                  const std::vector<std::size_t> &dimensions,
                                                  const std::vector<std::size_t> &counts,
                                                  const DebugContext &debugContext = {});

/// A variable for `count` slices of a tensor of this shape, along a new first dimension.
QUADREL_API Tensor createSliceTensor(Graph &graph, const Type &type,
                                     const std::vector<std::size_t> &shape, QUADREL_SLICES,
                                     std::size_t count, const SlicePlan &plan,
                                     const OptionFlags &options,
                                     const DebugContext &debugContext = {});
inline Tensor createSliceTensor(Graph &graph, const Tensor &tensor, QUADREL_SLICES,
                                std::size_t count, const DebugContext &debugContext = {}) {
  return createSliceTensor(graph, tensor.elementType(), tensor.shape(), dimensions, sizes, count,
                           {}, {}, debugContext);
}
inline Tensor createIndicesTensor(Graph &graph, const std::vector<std::size_t> &dimensions,
                                  std::size_t count, const SlicePlan &, const OptionFlags &,
                                  const DebugContext &debugContext = {}) {
  return graph.addVariable(UNSIGNED_INT, {count, dimensions.size()}, VariableMappingMethod::LINEAR,
                           debugContext);
}

#undef QUADREL_SLICES

namespace embedding {
inline SlicePlan plan(const Graph &, const Type &, std::size_t /*entries*/,
                      std::size_t /*outputSize*/, const std::vector<std::size_t> & /*lookups*/,
                      const OptionFlags &) {
  return {};
}
} // namespace embedding

} // namespace ops
} // namespace quadrel
