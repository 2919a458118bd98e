#pragma once

#include "tests/support/Case.hpp"

namespace quadrel::test {

struct NamedCase {
  std::string name;
  std::function<void(CaseBuilder &)> build;
  DType f32As = DType::F32;
  /// If set, the kernels that it fuses to for a back end that takes every composite.
  std::string kernels;
};

/// Every kind on every type, on all pairs of that type's edge values.
std::vector<NamedCase> pointwiseCases();
/// Every other primitive and composite, on its own edges.
std::vector<NamedCase> primitiveCases();
/// Layers as models have them, large enough to be split every way.
std::vector<NamedCase> layerCases();
/// Attention that takes its number of keys at run time.
std::vector<NamedCase> lengthCases();
/// What a decoder does for a token: products of few rows, packed weights, and appends to a cache.
std::vector<NamedCase> decodingCases();
/// Products by matrices that data chooses, and by a table that is also gathered from.
std::vector<NamedCase> expertCases();
/// The patterns that the passes rewrite.
std::vector<NamedCase> rewriteCases();
/// Arithmetic on weights alone, which a device does at load.
std::vector<NamedCase> preparationCases();
/// Resident and mutable parameters: caches, optimisers, swaps, and updates in loops and branches.
std::vector<NamedCase> bufferCases();

/// A matmul by new weights, and a bias.
ir::Value linear(CaseBuilder &b, ir::Value x, int64_t features);

} // namespace quadrel::test
