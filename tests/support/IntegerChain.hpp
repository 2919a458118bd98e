#pragma once

#include "tests/support/Case.hpp"

namespace quadrel::test {

/// Gives an array to a graph, as an input or a constant.
using Leaf = std::function<ir::Value(const Array &)>;

/// Random arithmetic of the kind that a host's code generator replaces by special instructions:
/// narrow integers of any value are widened and combined, divided or shifted by small constants,
/// clamped, and narrowed again. Only the end is returned, so all of it fuses.
ir::Value integerChain(Random &random, const Shape &shape, const Leaf &leaf);

} // namespace quadrel::test
