// Gathers and scatters that leave their table where it lies, and so cost only what they move. Each
// tile receives the indices and the values of the lines that cross its block, and keeps those that
// fall in it.
//
// A kernel sees the table as [A, V, C], but it lies in a frame of its own. The table axes are the
// frame's axes that V spans. They may also span a factor of A, "before", and one of C, "after":
//
//   [A, V, C]        frame              table axes    before, after    values
//   [8, 4096, 64]    [1, 8, 4096, 64]   4096          1, 1             [1, 8,  1, I, 1,  64]
//   [1, 32768, 64]   [1, 8, 4096, 64]   8, 4096       1, 1             [1,     1, I, 1,  64]
//   [8, 4096, 64]    [2, 1048576]       1048576       4, 64            [2,     4, I, 64]
//
// The space's axes are those of the frame, and then before, I and after. Its result axes are those
// of the values.
#pragma once

#include "compiler/tile/plan/Describe.hpp"

namespace quadrel::compiler {

/// For a Gather or a Scatter whose data is the whole of a tensor with that frame. The inputs are
/// the indices, and a scatter's updates. The vertex takes the table, those, and then a buffer of
/// the held type if there is one: a gather's partial results, or scratch like the table for a
/// scatter.
Space describeInPlace(const Kernel &kernel, const Shape &frame, const Surroundings &around);

/// Such a space's axis I, which is its last but one.
inline int64_t indexAxisOf(const Space &space) { return std::ssize(space.axes) - 2; }

/// Such a space's grid: the blocks of the table, each with all the indices.
tile::Layout gridOver(const Space &space, tile::Layout table);

/// The values with which a scatter that combines can be done as one that replaces. `old` has the
/// table's elements at the indices. Its work grows with the square of I.
Space describeMerging(Space scatter, TensorId old, const Target &target);

/// The frame of a parameter: a scalar has one axis.
inline Shape atLeastVector(const Shape &shape) { return shape.empty() ? Shape{1} : shape; }

/// Below this, a block's messages take more room than the block.
constexpr int64_t leastHomeBytes = 128;

/// The layout of a resident or mutable parameter, which follows from its type alone so that
/// programs agree on it. The longest axis is taken to be the one that grows, and is cut last: the
/// tiles then share the work of appending along it, whatever its length.
tile::Layout homeLayout(const TensorType &type, const Target &target,
                        int64_t leastBytes = leastHomeBytes);

/// The view's shape, with its axes split wherever those of the frame that it reads end. A copy of
/// the view in this shape takes few runs to describe.
Shape commonFrame(const View &view, const Shape &frame);

/// The layout of a table that a loop indexes as `lines`, which is [A, V, C]. It cuts V only as far
/// as memory calls for.
tile::Layout tableLayout(const TensorType &type, const Shape &lines, const Target &target);

} // namespace quadrel::compiler
