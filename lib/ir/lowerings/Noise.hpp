#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

/// As randomUniform(), but with other values, which take only 32-bit arithmetic for each element.
/// On a device that emulates 64 bits it is many times quicker, and so suits dropout.
Value quickRandomUniform(Value key, const Shape &shape);

} // namespace quadrel::ir
