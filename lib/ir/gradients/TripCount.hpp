#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

/// How often a While's body runs, if its condition follows from constants alone, as a counter's
/// does. Throws Unsupported otherwise, or past `most`.
int64_t tripCountOf(const Function &function, const Node &loop, int64_t most);

} // namespace quadrel::ir
