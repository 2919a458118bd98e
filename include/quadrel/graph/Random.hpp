// Random tensors, with the shape and the mapping of `reference`. A seed is two UNSIGNED_INTs; with
// one, the values depend on it, on `modifier` and on their indices alone. With a null seed they
// come from the graph's own generator, which each such step advances. It starts alike in every
// replica: for values that differ, put the replica's index in a seed.
#pragma once

#include "quadrel/graph/Graph.hpp"

namespace quadrel {
namespace rng {

/// Restarts the graph's own generator.
QUADREL_API void setSeed(Graph &graph, const Tensor &seed, std::uint32_t modifier,
                         program::Sequence &program, const DebugContext &debugContext = {});

/// From `low` to `high`, both included.
QUADREL_API Tensor uniform(Graph &graph, const Tensor *seed, std::uint32_t modifier,
                           const Tensor &reference, const Type &type, double low, double high,
                           program::Sequence &program, const DebugContext &debugContext = {});
/// 1 with this probability, or else 0.
QUADREL_API Tensor bernoulli(Graph &graph, const Tensor *seed, std::uint32_t modifier,
                             const Tensor &reference, const Type &type, double probability,
                             program::Sequence &program, const DebugContext &debugContext = {});
QUADREL_API Tensor normal(Graph &graph, const Tensor *seed, std::uint32_t modifier,
                          const Tensor &reference, const Type &type, double mean, double stdDev,
                          program::Sequence &program, const DebugContext &debugContext = {});
/// Within `alpha` standard deviations of the mean.
QUADREL_API Tensor truncatedNormal(Graph &graph, const Tensor *seed, std::uint32_t modifier,
                                   const Tensor &reference, const Type &type, double mean,
                                   double stdDev, double alpha, program::Sequence &program,
                                   const DebugContext &debugContext = {});
/// Each element is `scale` times the input's with this probability, or else 0.
QUADREL_API Tensor dropout(Graph &graph, const Tensor *seed, std::uint32_t modifier,
                           const Tensor &in, const Tensor &reference, double keepProbability,
                           double scale, program::Sequence &program,
                           const DebugContext &debugContext = {});
/// Unless `outputClonesRef`, the result is mapped as the input is.
inline Tensor dropout(Graph &graph, const Tensor *seed, std::uint32_t modifier, const Tensor &in,
                      const Tensor &reference, double keepProbability, double scale,
                      bool outputClonesRef, program::Sequence &program,
                      const DebugContext &debugContext = {}) {
  return dropout(graph, seed, modifier, in, outputClonesRef ? reference : in, keepProbability,
                 scale, program, debugContext);
}

} // namespace rng
} // namespace quadrel
