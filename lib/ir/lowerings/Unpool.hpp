#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

/// A PoolGradient as pointwise work on strided views, one axis at a time, with no patches and no
/// scatter. None if a window is so long that this would take many ops.
std::optional<Value> unpoolByTaps(const Pool &forward, Value x, Value g);

} // namespace quadrel::ir
