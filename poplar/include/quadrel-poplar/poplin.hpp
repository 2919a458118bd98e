#pragma once

#include <quadrel-poplar/poplar.hpp>
#include <quadrel/graph/Linear.hpp>

namespace poplin {

using namespace quadrel::linear;

/// The library's operations need no codelets.
inline void addCodelets(poplar::Graph &) {}

} // namespace poplin
