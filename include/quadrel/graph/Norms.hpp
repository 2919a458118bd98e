// Batch, group, layer and instance norms of [batch, channels, field...]. A layer norm has one
// group, and an instance norm one for each channel. Each has these functions, where N is
// `batchNorm`, `groupNorm`, `layerNorm` or `instanceNorm`:
//
//   NStatistics       the mean, and 1 / sqrt(variance + eps); 0 and 1 for no elements
//   NWhiten           (activations - mean) * invStdDev
//   Nalise            gamma * whitened + beta, and whitened
//   NParamGradients   the gradients of gamma and of beta
//   NGradients        the gradient of the activations
//   NParamUpdate      adds `scale` times its gradient to each of gamma and beta
//
// All are computed stably and in floats, so for halves a `partialsType` of HALF is Unsupported.
// Gamma and beta are for each channel, and so are a batch norm's statistics. Those of the others
// are [batch * groups]. Channel c is in group c % groups; or, if the option
// "groupNormStridedChannelGrouping" is "false", neighbouring channels share a group.
#pragma once

#include "quadrel/graph/Neural.hpp"

namespace quadrel {
namespace nn {

using TensorPair = std::pair<Tensor, Tensor>;

inline Tensor createNormGamma(Graph &graph, const Tensor &activations,
                              const DebugContext &debugContext = {}) {
  return graph.addVariable(activations.elementType(), {activations.dim(1)},
                           VariableMappingMethod::LINEAR, {debugContext, "gamma"});
}
inline Tensor createNormBeta(Graph &graph, const Tensor &activations,
                             const DebugContext &debugContext = {}) {
  return graph.addVariable(activations.elementType(), {activations.dim(1)},
                           VariableMappingMethod::LINEAR, {debugContext, "beta"});
}
inline TensorPair createNormParams(Graph &graph, const Tensor &activations,
                                   const DebugContext &debugContext = {}) {
  return {createNormGamma(graph, activations, debugContext),
          createNormBeta(graph, activations, debugContext)};
}

} // namespace nn

namespace detail {

/// Where a norm's steps go, and how it groups its channels.
struct QUADREL_API NormCall {
  Graph &graph;
  program::Sequence &program;
  const DebugContext &debugContext;
  const OptionFlags &options;
  /// "batchNorm" or "groupNorm".
  std::string kind;
  Type partialsType;

  /// A batch norm ignores `groups`.
  nn::TensorPair statistics(const Tensor &activations, std::size_t groups, float eps,
                            bool isUnbiased) const;
  Tensor whiten(const Tensor &activations, const Tensor &mean, const Tensor &invStdDev) const;
  nn::TensorPair normalise(const Tensor &activations, const Tensor &gamma, const Tensor &beta,
                           const Tensor &mean, const Tensor &invStdDev) const;
  nn::TensorPair paramGradients(const Tensor &whitened, const Tensor &gradient) const;
  Tensor gradients(const Tensor &whitened, const Tensor &gradient, const Tensor &invStdDev,
                   const Tensor &gamma) const;
};

} // namespace detail

namespace nn {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define QUADREL_TAIL const DebugContext &debugContext = {}, const OptionFlags &options = {}
#define QUADREL_SUMS_TAIL program::Sequence &program, const Type &partialsType = FLOAT, QUADREL_TAIL
#define QUADREL_STATISTICS_TAIL                                                                    \
  bool unbiasedVarEstimate, bool /*stableAlgo*/ = false, const Type &partialsType = FLOAT,         \
                                 QUADREL_TAIL
#define QUADREL_CALL(kind) (detail::NormCall{graph, program, debugContext, options, kind, FLOAT})
#define QUADREL_SUMS(kind)                                                                         \
  (detail::NormCall{graph, program, debugContext, options, kind, partialsType})

#define QUADREL_STATISTICS(N, kind, groups)                                                        \
  inline TensorPair N##Statistics(Graph &graph, const Tensor &activations, float eps,              \
                                  program::Sequence &program, QUADREL_STATISTICS_TAIL) {           \
    return QUADREL_SUMS(kind).statistics(activations, groups, eps, unbiasedVarEstimate);           \
  }

#define QUADREL_NORM(N, kind)                                                                      \
  inline Tensor N##Whiten(Graph &graph, const Tensor &activations, const Tensor &mean,             \
                          const Tensor &invStdDev, program::Sequence &program, QUADREL_TAIL) {     \
    return QUADREL_CALL(kind).whiten(activations, mean, invStdDev);                                \
  }                                                                                                \
  inline TensorPair N##alise(Graph &graph, const Tensor &activations, const Tensor &gamma,         \
                             const Tensor &beta, const Tensor &mean, const Tensor &invStdDev,      \
                             program::Sequence &program, QUADREL_TAIL) {                           \
    return QUADREL_CALL(kind).normalise(activations, gamma, beta, mean, invStdDev);                \
  }                                                                                                \
  inline TensorPair N##ParamGradients(Graph &graph, const Tensor &whitened,                        \
                                      const Tensor &gradient, QUADREL_SUMS_TAIL) {                 \
    return QUADREL_SUMS(kind).paramGradients(whitened, gradient);                                  \
  }                                                                                                \
  inline TensorPair N##ParamGradients(Graph &graph, const Tensor &activations,                     \
                                      const Tensor &gradient, const Tensor &mean,                  \
                                      const Tensor &invStdDev, QUADREL_SUMS_TAIL) {                \
    const Tensor whitened = QUADREL_CALL(kind).whiten(activations, mean, invStdDev);               \
    return QUADREL_SUMS(kind).paramGradients(whitened, gradient);                                  \
  }                                                                                                \
  inline Tensor N##Gradients(Graph &graph, const Tensor &whitened, const Tensor &gradient,         \
                             const Tensor &invStdDev, const Tensor &gamma, QUADREL_SUMS_TAIL) {    \
    return QUADREL_SUMS(kind).gradients(whitened, gradient, invStdDev, gamma);                     \
  }                                                                                                \
  inline Tensor N##Gradients(Graph &graph, const Tensor &activations, const Tensor &gradient,      \
                             const Tensor &mean, const Tensor &invStdDev, const Tensor &gamma,     \
                             QUADREL_SUMS_TAIL) {                                                  \
    const Tensor whitened = QUADREL_CALL(kind).whiten(activations, mean, invStdDev);               \
    return QUADREL_SUMS(kind).gradients(whitened, gradient, invStdDev, gamma);                     \
  }                                                                                                \
  template <typename Scale>                                                                        \
  void N##ParamUpdate(Graph &graph, const Tensor &gammaDelta, const Tensor &betaDelta,             \
                      const Scale &scale, const Tensor &gamma, const Tensor &beta,                 \
                      program::Sequence &program, QUADREL_TAIL) {                                  \
    ops::scaledAddTo(graph, gamma, gammaDelta, scale, program, debugContext, options);             \
    ops::scaledAddTo(graph, beta, betaDelta, scale, program, debugContext, options);               \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace bn {
QUADREL_STATISTICS(batchNorm, "batchNorm", 0)
QUADREL_NORM(batchNorm, "batchNorm")
/// activations * factor + addend, with each of those for each channel.
inline Tensor batchNormalise(Graph &graph, const Tensor &activations, const Tensor &factor,
                             const Tensor &addend, program::Sequence &program, QUADREL_TAIL) {
  const unsigned last = activations.rank() - 1;
  return ops::map(graph, (expr::_1 * expr::_2) + expr::_3,
                  {activations.dimRoll(1, last), factor, addend}, program, debugContext, options)
      .dimRoll(last, 1);
}
} // namespace bn

namespace gn {
inline TensorPair groupNormStatistics(Graph &graph, const Tensor &activations, float eps,
                                      program::Sequence &program, unsigned numGroups,
                                      QUADREL_STATISTICS_TAIL) {
  return QUADREL_SUMS("groupNorm").statistics(activations, numGroups, eps, unbiasedVarEstimate);
}
QUADREL_NORM(groupNorm, "groupNorm")
} // namespace gn

namespace ln {
QUADREL_STATISTICS(layerNorm, "groupNorm", 1)
QUADREL_NORM(layerNorm, "groupNorm")
} // namespace ln

namespace in {
QUADREL_STATISTICS(instanceNorm, "groupNorm", activations.dim(1))
QUADREL_NORM(instanceNorm, "groupNorm")
} // namespace in

#undef QUADREL_TAIL
#undef QUADREL_SUMS_TAIL
#undef QUADREL_STATISTICS_TAIL
#undef QUADREL_CALL
#undef QUADREL_SUMS
#undef QUADREL_STATISTICS
#undef QUADREL_NORM

} // namespace nn
} // namespace quadrel
