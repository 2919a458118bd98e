#pragma once

#include "compiler/kernel/Box.hpp"
#include "compiler/tile/plan/Space.hpp"

namespace quadrel::compiler {

/// The extents of the slices in which to do a window, so that `bytesOf` each is at most `limit`, or
/// as near as the space allows, and so that little is read twice.
Shape sliceExtents(const Space &space, const Box &window, int64_t limit,
                   const std::function<int64_t(const Box &)> &bytesOf);

/// A box in parts of these extents, row-major.
std::vector<Box> slicesOf(const Box &box, const Shape &extents);

} // namespace quadrel::compiler
