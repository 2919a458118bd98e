#pragma once

#include <quadrel-poplar/poplar.hpp>
#include <quadrel/graph/Operations.hpp>
#include <quadrel/graph/Slices.hpp>

namespace popops {

using namespace quadrel::ops;

namespace expr = quadrel::expr;

/// The library's operations need no codelets.
inline void addCodelets(poplar::Graph &) {}

} // namespace popops
