#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

/// The value of gatherMatmul(). The entries of x are first moved into groups of `size` that each
/// choose one matrix, so that a kernel reads a matrix once for a group and not once for an entry.
Value gatherMatmulInGroups(Value x, Value matrices, Value indices, int64_t size);

} // namespace quadrel::ir
