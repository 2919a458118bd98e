#pragma once

#include "lib/ir/Function.hpp"
#include "quadrel/Report.hpp"

namespace quadrel::report {

/// Some nodes that data flows through become no op: views, which an exchange carries out, and what
/// the compiler found to be redundant. This lists each with the first op that uses its result.
void listFoldedNodes(const ir::Function &function, std::vector<OpReport> &ops);

} // namespace quadrel::report
