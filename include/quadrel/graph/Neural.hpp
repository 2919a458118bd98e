// The layers of neural networks. Activations are [batch, channels, field...].
#pragma once

#include "quadrel/graph/Operations.hpp"

namespace quadrel {
namespace nn {

/// GELU is the tanh form. The softmaxes go along the last dimension, and the scaled one is 62000
/// times the others.
enum class NonLinearityType : std::uint8_t {
  SIGMOID,
  HARD_SIGMOID,
  RELU,
  TANH,
  GELU,
  GELU_ERF,
  SWISH,
  SOFTMAX,
  SOFTMAX_STABLE,
  SOFTMAX_SCALED,
};

QUADREL_API Tensor nonLinearity(Graph &graph, NonLinearityType type, const Tensor &in,
                                program::Sequence &program, const DebugContext &debugContext = {});
QUADREL_API void nonLinearityInPlace(Graph &graph, NonLinearityType type, const Tensor &in,
                                     program::Sequence &program,
                                     const DebugContext &debugContext = {});
/// `activations` are the inputs for HARD_SIGMOID, the GELUs and SWISH, and otherwise the outputs.
QUADREL_API Tensor nonLinearityInputGradient(Graph &graph, NonLinearityType type,
                                             const Tensor &activations, const Tensor &outGradient,
                                             program::Sequence &program,
                                             const DebugContext &debugContext = {});

/// What a non-linearity's results are multiplied by.
inline float scalingOf(NonLinearityType type) {
  return type == NonLinearityType::SOFTMAX_SCALED ? 62000.0F : 1.0F;
}

// The same three, setting `scaling` to that, or in a compute set.
inline Tensor nonLinearity(Graph &graph, NonLinearityType type, const Tensor &in, float &scaling,
                           program::Sequence &program, const DebugContext &debugContext = {}) {
  scaling = scalingOf(type);
  return nonLinearity(graph, type, in, program, debugContext);
}
inline void nonLinearityInPlace(Graph &graph, NonLinearityType type, const Tensor &in,
                                float &scaling, program::Sequence &program,
                                const DebugContext &debugContext = {}) {
  scaling = scalingOf(type);
  nonLinearityInPlace(graph, type, in, program, debugContext);
}
inline void nonLinearityInPlace(Graph &graph, NonLinearityType type, const Tensor &in,
                                const ComputeSet &computeSet,
                                const DebugContext &debugContext = {}) {
  program::Sequence steps;
  nonLinearityInPlace(graph, type, in, steps, debugContext);
  detail::addCalls(graph, computeSet, steps);
}
inline Tensor nonLinearityInputGradient(Graph &graph, NonLinearityType type,
                                        const Tensor &activations, const Tensor &outGradient,
                                        const ComputeSet &computeSet,
                                        const DebugContext &debugContext = {}) {
  program::Sequence steps;
  Tensor gradient =
      nonLinearityInputGradient(graph, type, activations, outGradient, steps, debugContext);
  detail::addCalls(graph, computeSet, steps);
  return gradient;
}

// NOLINTBEGIN(bugprone-macro-parentheses, performance-unnecessary-value-param)
#define QUADREL_TAIL program::Sequence &program, const DebugContext &debugContext = {}
#define QUADREL_NON_LINEARITY(function, TYPE)                                                      \
  inline Tensor function(Graph &graph, Tensor in, QUADREL_TAIL) {                                  \
    return nonLinearity(graph, NonLinearityType::TYPE, in, program, debugContext);                 \
  }                                                                                                \
  inline Tensor function(Graph &graph, Tensor in, float &scaling, QUADREL_TAIL) {                  \
    return nonLinearity(graph, NonLinearityType::TYPE, in, scaling, program, debugContext);        \
  }                                                                                                \
  inline void function##InPlace(Graph &graph, Tensor in, QUADREL_TAIL) {                           \
    nonLinearityInPlace(graph, NonLinearityType::TYPE, in, program, debugContext);                 \
  }                                                                                                \
  inline void function##InPlace(Graph &graph, Tensor in, float &scaling, QUADREL_TAIL) {           \
    nonLinearityInPlace(graph, NonLinearityType::TYPE, in, scaling, program, debugContext);        \
  }
QUADREL_NON_LINEARITY(sigmoid, SIGMOID)
QUADREL_NON_LINEARITY(relu, RELU)
QUADREL_NON_LINEARITY(tanh, TANH)
QUADREL_NON_LINEARITY(gelu, GELU)
QUADREL_NON_LINEARITY(geluErf, GELU_ERF)
QUADREL_NON_LINEARITY(swish, SWISH)
QUADREL_NON_LINEARITY(softmax, SOFTMAX)
QUADREL_NON_LINEARITY(softmaxStable, SOFTMAX_STABLE)
QUADREL_NON_LINEARITY(scaledSoftmaxStable, SOFTMAX_SCALED)
#undef QUADREL_NON_LINEARITY
#undef QUADREL_TAIL
// NOLINTEND(bugprone-macro-parentheses, performance-unnecessary-value-param)

QUADREL_API Tensor logSoftmax(Graph &graph, const Tensor &in, program::Sequence &program,
                              const DebugContext &debugContext = {});
inline void logSoftmaxInPlace(Graph &graph, const Tensor &in, program::Sequence &program,
                              const DebugContext &debugContext = {}) {
  const Tensor result = logSoftmax(graph, in, program, debugContext);
  ops::mapWithOutput(graph, expr::_1, {result}, in, program, debugContext);
}

enum LossType : std::uint8_t { SUM_SQUARED_LOSS, CROSS_ENTROPY_LOSS };

/// `outputs` are [batch, classes], and probabilities under CROSS_ENTROPY_LOSS; `expected` has each
/// row's class. It writes each row's `loss`, and `deltas`: the outputs less the one-hot classes. A
/// row whose class is out of range has no loss and no deltas.
QUADREL_API program::Program calcLoss(Graph &graph, const Tensor &outputs, const Tensor &expected,
                                      const Tensor &loss, const Tensor &deltas, LossType type,
                                      const DebugContext &debugContext = {});
/// Under CROSS_ENTROPY_LOSS, the outputs are probabilities times the scalar `outputScaling`, and
/// the deltas are multiplied by the scalar `deltasScale`.
QUADREL_API program::Program calcLoss(Graph &graph, const Tensor &outputs, const Tensor &expected,
                                      const Tensor &loss, const Tensor &deltas,
                                      const Tensor &deltasScale, const Tensor &outputScaling,
                                      LossType type, const DebugContext &debugContext = {});
/// Adds to the one element of `numCorrect` the rows whose greatest output is the expected one.
QUADREL_API program::Program calcAccuracy(Graph &graph, const Tensor &outputs,
                                          const Tensor &expected, const Tensor &numCorrect,
                                          const DebugContext &debugContext = {});
inline program::Program calcLoss(Graph &graph, const Tensor &outputs, const Tensor &expected,
                                 const Tensor &loss, const Tensor &deltas, const Tensor &numCorrect,
                                 LossType type, const DebugContext &debugContext = {}) {
  return program::Sequence({calcAccuracy(graph, outputs, expected, numCorrect, debugContext),
                            calcLoss(graph, outputs, expected, loss, deltas, type, debugContext)});
}
inline program::Program calcLoss(Graph &graph, const Tensor &outputs, const Tensor &expected,
                                 const Tensor &loss, const Tensor &deltas,
                                 const Tensor &deltasScale, const Tensor &outputScaling,
                                 const Tensor &numCorrect, LossType type,
                                 const DebugContext &debugContext = {}) {
  return program::Sequence({calcAccuracy(graph, outputs, expected, numCorrect, debugContext),
                            calcLoss(graph, outputs, expected, loss, deltas, deltasScale,
                                     outputScaling, type, debugContext)});
}

/// The first UNSIGNED_INT index of the greatest, or the least, along the last dimension.
QUADREL_API Tensor argMax(Graph &graph, const Tensor &in, program::Sequence &program,
                          const DebugContext &debugContext = {});
QUADREL_API Tensor argMin(Graph &graph, const Tensor &in, program::Sequence &program,
                          const DebugContext &debugContext = {});

/// AVG leaves the padding out of its count.
enum class PoolingType : std::uint8_t { MAX, AVG, SUM };

namespace pooling {

struct QUADREL_API PoolParams {
  PoolParams(PoolingType poolingType, std::vector<std::size_t> inputFieldShape,
             std::vector<std::size_t> kernelShape, std::vector<unsigned> stride,
             std::vector<int> inputTruncationOrPaddingLower,
             std::vector<int> inputTruncationOrPaddingUpper, std::size_t numChannels,
             std::size_t batchSize, Type dType)
      : poolingType(poolingType), inputFieldShape(std::move(inputFieldShape)),
        kernelShape(std::move(kernelShape)), stride(std::move(stride)),
        inputTruncationOrPaddingLower(std::move(inputTruncationOrPaddingLower)),
        inputTruncationOrPaddingUpper(std::move(inputTruncationOrPaddingUpper)),
        numChannels(numChannels), batchSize(batchSize), dType(dType) {}

  std::size_t getNumFieldDims() const { return inputFieldShape.size(); }
  std::vector<std::size_t> getOutputFieldShape() const;

  PoolingType poolingType;
  std::vector<std::size_t> inputFieldShape;
  std::vector<std::size_t> kernelShape;
  std::vector<unsigned> stride;
  /// A negative amount crops.
  std::vector<int> inputTruncationOrPaddingLower;
  std::vector<int> inputTruncationOrPaddingUpper;
  std::size_t numChannels;
  std::size_t batchSize;
  Type dType;
};

QUADREL_API Tensor pool(Graph &graph, const PoolParams &params, const Tensor &in,
                        program::Sequence &program, const DebugContext &debugContext = {},
                        const OptionFlags &options = {});
/// Under MAX, each input that equals its window's result gets that one's gradient, or with
/// `useScaledGradient` an equal share of it.
QUADREL_API Tensor poolInputGradient(Graph &graph, const PoolParams &params, const Tensor &in,
                                     const Tensor &pooled, const Tensor &pooledGradient,
                                     bool useScaledGradient, program::Sequence &program,
                                     const DebugContext &debugContext = {},
                                     const OptionFlags &options = {});
/// For AVG and SUM, which need no activations.
QUADREL_API Tensor poolInputGradient(Graph &graph, const PoolParams &params,
                                     unsigned fwdChansPerGroup, const Tensor &pooledGradient,
                                     program::Sequence &program,
                                     const DebugContext &debugContext = {},
                                     const OptionFlags &options = {});
inline std::vector<std::size_t> getOutputFieldShape(const PoolParams &params) {
  return params.getOutputFieldShape();
}

} // namespace pooling

} // namespace nn
} // namespace quadrel
