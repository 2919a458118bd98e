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

} // namespace quadrel::test
