#pragma once

#include "lib/ir/Function.hpp"

namespace quadrel::test {

/// A line for each node that the outputs need, with bodies indented below their nodes.
std::string print(const ir::Function &function);

std::string print(Scalar scalar);

} // namespace quadrel::test
