#pragma once

#include "lib/tile/Layout.hpp"
#include "quadrel/Target.hpp"

namespace quadrel::compiler {

/// Block extents that cut `shape` into at most `tiles` blocks, as small as they can be, but not
/// much under `leastElements`. Cuts fall on major axes first, and where they can, they nest in
/// blocks of `coarse`, so that moving between the two takes few messages. Rows are cut at
/// multiples of `grain`, if they are that themselves.
Shape spread(Shape shape, Shape coarse, int64_t tiles, int64_t leastElements, int64_t grain);

/// The blocks in which those of a box of this shape should nest, given the first layout in which it
/// is read. If that is one of several serial steps, then on a mesh every tile should hold some of
/// each step: the links around a few senders would be full while the others are idle.
Shape coarseFor(const Shape &shape, const tile::Layout &wanted, DType type, const Target &target);

} // namespace quadrel::compiler
