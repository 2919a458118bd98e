// The reference evaluator: the tests' oracle, the importer's constant folder, and what works out
// the constants that a device does not prepare itself. It never stands in for a device.
#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::ir {

/// The results of one node other than a Parameter. They may share bytes with an operand or a
/// weight.
std::vector<Array> evaluate(const Node &node, const std::vector<Array> &operands);

/// The function's outputs. Only the nodes that they need are evaluated.
std::vector<Array> evaluate(const Function &function, const std::vector<Array> &arguments);

/// One value that depends on no parameter, so that weights can be prepared one at a time.
Array evaluateConstant(const Function &function, ValueId value);

} // namespace quadrel::ir
