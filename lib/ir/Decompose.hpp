#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

bool isComposite(const Op &op);

/// Builds a composite from simpler nodes, in its operands' function. Attention's result contains a
/// Softmax; the others contain primitives alone.
Value decompose(const Op &composite, const std::vector<Value> &operands);

} // namespace quadrel::ir
