#pragma once

#include "tests/support/Case.hpp"

namespace quadrel::test {

struct NamedAttention {
  std::string name;
  std::function<ir::Value(CaseBuilder &, DType, const Shape &queries, int64_t keys)> build;
};

/// Attentions in which some keys are NaN or infinite, and some queries see no key. Each result is
/// finite, if the junk goes exactly where the op's contract says.
std::vector<NamedAttention> attentionsOverJunk();

/// Attention over a cache, of which sample i has lengths[i] keys. Later keys and biases are NaN,
/// and later values are large.
struct CachedAttention {
  DType type = DType::F16;
  /// [queries, heads, features].
  Shape queries;
  int64_t capacity = 0;
  int64_t groups = 1;
  Axes lengths;
  ir::Attention options;
  bool isBiased = false;
  bool isMasked = false;

  ir::Value operator()(CaseBuilder &b) const;
};

} // namespace quadrel::test
