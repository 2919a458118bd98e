// A library call works on copies of its operands, on one chip. So an element-wise call that would
// take much of that chip's memory, or whose result lies on several chips, is done in portions.
#pragma once

#include "poplar/mapped/Graph.hpp"

namespace quadrel::mapped {

/// Calls that together do what this one does. If it is small, or is not element-wise, that is the
/// call itself. `tiles` is how many a call has.
std::vector<node::Dataflow> portionsOf(const Graph &graph, node::Dataflow call, int64_t tiles);

} // namespace quadrel::mapped
