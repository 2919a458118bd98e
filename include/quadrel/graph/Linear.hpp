// Matrix products and convolutions. Halves are summed as floats, or on tiles under
// {"partialsType", "half"}, as halves.
#pragma once

#include "quadrel/graph/ConvParams.hpp"
#include "quadrel/graph/Operations.hpp"

namespace poplin {

/// Holds nothing: the compiler keeps its own plans.
class PlanningCache {};

namespace matmul {
class PlanningCache : public poplin::PlanningCache {};
} // namespace matmul

} // namespace poplin

namespace quadrel {
namespace linear {

using poplin::ConvParams;
using poplin::getGradientParams;
using poplin::PlanningCache;

#define QUADREL_TAIL                                                                               \
  const DebugContext &debugContext = {}, const OptionFlags &options = {}, PlanningCache * = nullptr

/// [M, K] x [K, N].
QUADREL_API Tensor matMul(Graph &graph, const Tensor &a, const Tensor &b,
                          program::Sequence &program, const Type &outputType, QUADREL_TAIL);
inline Tensor matMul(Graph &graph, const Tensor &a, const Tensor &b, program::Sequence &program,
                     QUADREL_TAIL) {
  return matMul(graph, a, b, program, a.elementType(), debugContext, options);
}
QUADREL_API void matMulWithOutput(Graph &graph, const Tensor &a, const Tensor &b, const Tensor &c,
                                  program::Sequence &program, QUADREL_TAIL);
/// c += scale * a x b.
template <typename Scale>
void matMulAcc(Graph &graph, const Tensor &c, Scale scale, const Tensor &a, const Tensor &b,
               program::Sequence &program, QUADREL_TAIL) {
  const Tensor product = matMul(graph, a, b, program, c.elementType(), debugContext, options);
  ops::scaledAddTo(graph, c, product, scale, program, debugContext);
}

/// [G, M, K] x [G, K, N].
QUADREL_API Tensor matMulGrouped(Graph &graph, const Tensor &a, const Tensor &b,
                                 program::Sequence &program, const Type &outputType, QUADREL_TAIL);
QUADREL_API void matMulGroupedWithOutput(Graph &graph, const Tensor &a, const Tensor &b,
                                         const Tensor &c, program::Sequence &program, QUADREL_TAIL);
template <typename Scale>
void matMulGroupedAcc(Graph &graph, const Tensor &c, Scale scale, const Tensor &a, const Tensor &b,
                      program::Sequence &program, QUADREL_TAIL) {
  const Tensor product =
      matMulGrouped(graph, a, b, program, c.elementType(), debugContext, options);
  ops::scaledAddTo(graph, c, product, scale, program, debugContext);
}
inline Tensor transposeGroupedMatrix(const Tensor &a) { return a.dimShuffle({0, 2, 1}); }

// Each `create` function makes a variable that is mapped linearly.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define QUADREL_SHAPES                                                                             \
  const std::vector<std::size_t> &aShape, const std::vector<std::size_t> &bShape,                  \
      const DebugContext &debugContext = {}, const OptionFlags & = {}, PlanningCache * = nullptr
#define QUADREL_CREATE(function, isOutput, shape)                                                  \
  inline Tensor function(Graph &graph, const Type &type, QUADREL_SHAPES) {                         \
    return graph.addVariable(type, shape, VariableMappingMethod::LINEAR, debugContext);            \
  }                                                                                                \
  inline Tensor function(Graph &graph, const Type &type, const Type &outputType, QUADREL_SHAPES) { \
    return function(graph, isOutput ? outputType : type, aShape, bShape, debugContext);            \
  }
QUADREL_CREATE(createMatMulInputLHS, false, ((void)bShape, aShape))
QUADREL_CREATE(createMatMulInputRHS, false, ((void)aShape, bShape))
QUADREL_CREATE(createMatMulOutput, true, (std::vector<std::size_t>{aShape.at(0), bShape.at(1)}))
QUADREL_CREATE(createMatMulGroupedInputLHS, false, ((void)bShape, aShape))
QUADREL_CREATE(createMatMulGroupedInputRHS, false, ((void)aShape, bShape))
QUADREL_CREATE(createMatMulGroupedOutput, true,
               (std::vector<std::size_t>{aShape.at(0), aShape.at(1), bShape.at(2)}))
#undef QUADREL_CREATE
#undef QUADREL_SHAPES
// NOLINTEND(bugprone-macro-parentheses)

/// [batch, groups * input channels, field...].
QUADREL_API Tensor createInput(Graph &graph, const ConvParams &params, QUADREL_TAIL);
/// [groups, output channels, input channels, kernel...].
QUADREL_API Tensor createWeights(Graph &graph, const ConvParams &params, QUADREL_TAIL);
/// With `transposeAndFlipWeights`, the weights are those of the convolution whose gradient this is.
QUADREL_API Tensor convolution(Graph &graph, const Tensor &in, const Tensor &weights,
                               const ConvParams &params, bool transposeAndFlipWeights,
                               program::Sequence &program, QUADREL_TAIL);
QUADREL_API Tensor createConvOutput(Graph &graph, const ConvParams &params, QUADREL_TAIL);
inline void convolutionWithOutput(Graph &graph, const Tensor &in, const Tensor &weights,
                                  const Tensor &out, const ConvParams &params,
                                  bool transposeAndFlipWeights, program::Sequence &program,
                                  QUADREL_TAIL) {
  const Tensor result = convolution(graph, in, weights, params, transposeAndFlipWeights, program,
                                    debugContext, options);
  ops::mapWithOutput(graph, expr::_1, {result}, out, program, debugContext);
}
/// Writes the weights of the convolution with getGradientParams().
QUADREL_API void weightsTransposeChansFlipXY(Graph &graph, const Tensor &weights,
                                             const Tensor &transposed, program::Sequence &program,
                                             const DebugContext &debugContext = {},
                                             const OptionFlags &options = {});

/// The gradient of the weights, from that of the output. `params` are the forward pass's.
QUADREL_API Tensor calculateWeightDeltas(Graph &graph, const Tensor &outGradient,
                                         const Tensor &activations, const ConvParams &params,
                                         program::Sequence &program, QUADREL_TAIL);
/// Adds `scale` times that to the weights. It is a number or a scalar.
template <typename Scale>
void convolutionWeightUpdate(Graph &graph, const Tensor &outGradient, const Tensor &weights,
                             const Tensor &activations, ConvParams params, const Scale &scale,
                             program::Sequence &program, QUADREL_TAIL) {
  params.outputType = params.inputType;
  const Tensor deltas = calculateWeightDeltas(graph, outGradient, activations, params, program,
                                              debugContext, options);
  ops::scaledAddTo(graph, weights, deltas.reshape(weights.shape()), scale, program, debugContext);
}
/// The same for the biases.
template <typename Scale>
void convolutionBiasUpdate(Graph &graph, const Tensor &outGradient, const Tensor &biases,
                           const Scale &scale, const OptionFlags &, program::Sequence &program,
                           const DebugContext &debugContext = {}) {
  const Tensor channels = outGradient.dimRoll(1).flatten(1, outGradient.rank());
  const Tensor deltas =
      ops::reduce(graph, channels, FLOAT, {1}, ops::Operation::ADD, program, debugContext);
  ops::scaledAddTo(graph, biases, deltas, scale, program, debugContext);
}

#undef QUADREL_TAIL

/// One for each channel, which is dimension 1.
inline Tensor createBiases(Graph &graph, const Tensor &activations,
                           const DebugContext &debugContext = "biases") {
  return graph.addVariable(activations.elementType(), {activations.dim(1)},
                           VariableMappingMethod::LINEAR, debugContext);
}
inline Tensor createBiases(Graph &graph, const Tensor &activations, const ConvParams &,
                           const DebugContext &debugContext = "biases", const OptionFlags & = {},
                           PlanningCache * = nullptr) {
  return createBiases(graph, activations, debugContext);
}
inline void addBias(Graph &graph, const Tensor &activations, const Tensor &biases,
                    program::Sequence &program, const DebugContext &debugContext = {}) {
  ops::addInPlace(graph, activations.dimRoll(1, activations.rank() - 1), biases, program,
                  debugContext);
}

} // namespace linear
} // namespace quadrel
