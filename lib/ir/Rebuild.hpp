#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

/// Appends a node that nothing has checked, such as one from a file, by way of the builders of
/// Ops.hpp. Throws an InputError unless they accept it, and give it those results.
std::vector<Value> rebuild(Function &function, const Op &op, const std::vector<Value> &operands,
                           const std::vector<TensorType> &results);

} // namespace quadrel::ir
