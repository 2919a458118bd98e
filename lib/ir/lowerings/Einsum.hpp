#pragma once

#include "lib/ir/Ops.hpp"

namespace quadrel::ir {

/// NumPy's einsum, as matrix products from left to right.
Value einsum(std::string equation, const std::vector<Value> &operands);

} // namespace quadrel::ir
