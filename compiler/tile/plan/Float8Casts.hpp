// Front ends spell a cast to or from a float of 8 bits as a dozen or two operations on integers. A
// chip that multiplies such floats has an instruction for the cast, and is charged for that.
#pragma once

#include "compiler/kernel/Kernel.hpp"

#include <set>

namespace quadrel::compiler {

struct Float8Casts {
  int64_t count = 0;
  /// Those of the body that spell them.
  std::set<std::int32_t> instructions;
};

Float8Casts float8CastsOf(const ScalarBody &body);

} // namespace quadrel::compiler
