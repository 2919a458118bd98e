// A Space is an op's iteration space, with the vertex that does a block of it on a tile and what
// that costs. Planning and lowering read nothing else, so a new op needs no new planner.
#pragma once

#include "compiler/kernel/IterationSpace.hpp"
#include "compiler/tile/plan/Arguments.hpp"
#include "compiler/tile/plan/CodeletSpec.hpp"
#include "lib/tile/Cost.hpp"

#include <functional>

namespace quadrel::compiler {

/// A codelet, and its vertex's state after the buffers' addresses.
struct Call {
  CodeletSpec codelet;
  Axes ownAxes;
  Axes constants;
};

/// The pointwise work that follows an anchor, or that is the whole kernel.
struct Epilogue {
  ScalarBody body;
  std::vector<DType> resultTypes;
  double elementCycles = 0;
};

struct Space : IterationSpace {
  Epilogue epilogue;
  int64_t flops = 0;

  /// The type in which a tile holds the anchor's result; none if there is no anchor.
  std::optional<DType> heldType;
  /// The anchor's vertex on a block of these extents. `accumulate` adds to an earlier result. With
  /// a held type and no vertex, the inputs are exchanged straight into the result, over
  /// `background`.
  std::function<Call(const Shape &block, bool accumulate)> call;
  std::function<tile::Work(const Shape &block)> work;
  std::optional<Scalar> background;
  /// If set, the vertex also takes this many bytes, which last through its serial steps. What it
  /// keeps there cannot be combined, so the reduced axis is not split over tiles.
  std::function<int64_t(const Shape &block)> scratchBytes;

  bool assembles() const { return heldType && !call; }
  /// False if the anchor's result, as it is held, is the one result.
  bool needsEpilogue() const;
  /// Whether the anchor's result can be held where the first result will be.
  bool finishesInPlace() const;
  /// How many tiles of `grid` contribute to each result.
  int64_t partialsOn(const tile::Layout &grid) const;
  /// A plan's grid, which counts from the window's start, in the indices of the whole space.
  tile::Layout locate(tile::Layout grid) const;
  /// The results' layout on `grid`. A split reduced axis adds a first axis of partial results.
  tile::Layout resultLayout(const tile::Layout &grid) const;
};

/// Where an operand must be for the tiles of `grid` to read it.
tile::Layout operandLayout(const Access &access, const tile::Layout &grid);

/// The part of a space that lies within a box of its axes.
Space windowOf(Space space, const Box &window);

} // namespace quadrel::compiler
