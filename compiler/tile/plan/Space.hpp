// An op describes itself once, as a Space: its iteration axes, the role of each, and how each
// operand is indexed. Planning and lowering read nothing else, so a new op needs no new planner.
#pragma once

#include "compiler/tile/plan/Arguments.hpp"
#include "compiler/tile/plan/CodeletSpec.hpp"
#include "lib/tile/Cost.hpp"

#include <functional>

namespace quadrel::compiler {

enum class Role : std::uint8_t {
  Parallel,
  /// Splitting it leaves partial results to combine. A space has at most one.
  Reduced,
  Indivisible,
};

struct Axis {
  std::string name;
  int64_t extent = 1;
  Role role = Role::Parallel;
  /// Parts are multiples of this.
  int64_t grain = 1;
  /// A space may be a window on a larger one, whose axis has `whole` indices. The window starts at
  /// `origin`.
  int64_t origin = 0;
  std::optional<int64_t> whole;

  int64_t wholeExtent() const { return whole.value_or(extent); }
};

/// At position i of `axis`, an operand is read at `reach` indices from origin + i * scale on: a
/// window, if that is more than one. With no axis, every tile needs the whole dimension.
struct Index {
  static constexpr int64_t none = -1;

  int64_t axis = none;
  int64_t scale = 1;
  int64_t reach = 1;
  int64_t origin = 0;

  /// How many indices `count` consecutive positions span.
  int64_t span(int64_t count) const { return ((count - 1) * scale) + reach; }
};

struct Access {
  Operand operand;
  DType type = DType::F32;
  /// One for each axis of the operand's view.
  std::vector<Index> dims;
  /// What lies outside the operand, if windows reach there.
  std::optional<Scalar> fill;

  /// The strides of a tile's copy, given the extents of its block of the space. A dimension that is
  /// one element for all tiles has 0.
  Shape strides(const Shape &block) const;
  /// Where the operand must be for the tiles of `grid` to read it.
  tile::Layout layout(const tile::Layout &grid) const;
};

/// A codelet, and its vertex's state after the buffers' addresses.
struct Call {
  CodeletSpec codelet;
  Axes ownAxes;
  Axes constants;
};

/// The pointwise work that follows an anchor, or that is the whole kernel.
struct Epilogue {
  ScalarBody body;
  std::vector<Access> extras;
  std::vector<DType> resultTypes;
  double elementCycles = 0;
};

struct Space {
  std::vector<Axis> axes;
  /// The axes of the results, in order.
  Axes resultAxes;
  std::vector<Access> inputs;
  Epilogue epilogue;
  int64_t flops = 0;

  /// The type in which a tile holds the anchor's result; none if there is no anchor.
  std::optional<DType> heldType;
  /// How partial results along the reduced axis combine, and the type that they have for that.
  ir::Combine combine = ir::Combine::Sum;
  DType partialType = DType::F32;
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
  /// The inputs, and then the extras.
  size_t operandCount() const { return inputs.size() + epilogue.extras.size(); }
  const Access &operand(size_t index) const;
  std::optional<int64_t> reducedAxis() const;
  /// How many tiles of `grid` contribute to each result.
  int64_t partialsOn(const tile::Layout &grid) const;
  Shape extents() const;
  Shape resultShape() const;
  /// A plan's grid, which counts from the window's start, in the indices of the whole space.
  tile::Layout locate(tile::Layout grid) const;
  /// The results' layout on `grid`. A split reduced axis adds a first axis of partial results.
  tile::Layout resultLayout(const tile::Layout &grid) const;
};

/// An operand indexed by the given axes. If `broadcasts`, the codelet takes strides for it, and a
/// broadcast dimension shrinks to one element.
Access accessOf(Operand operand, DType type, const Axes &axes, bool broadcasts = false);

} // namespace quadrel::compiler
