// The axes that a kernel iterates over, the role of each, and how they index its operands. They are
// stated once, here, for whatever divides a kernel: among devices, or among the tiles of a chip. A
// Contract of [B, M, K] by [B, K, N] has four:
//
//   axis    role       left   right   result
//   batch   Parallel   0      0       0
//   m       Parallel   1              1
//   n       Parallel          2       2
//   k       Reduced    2      1
//
// A box of those axes is a window. Any window can be done apart from the rest: it needs a box of
// each operand, and gives a box of each result.
#pragma once

#include "compiler/kernel/Box.hpp"
#include "compiler/kernel/Kernel.hpp"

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
  /// Parts are best made multiples of this. A back end sets it.
  int64_t grain = 1;
  /// Whether the work at an index depends on the index itself, and not only on what is read there.
  /// A causal mask does so for queries, and a scatter for the places that it may update.
  bool isPositional = false;
  /// A space may be a window on a larger one, whose axis has `whole` indices. The window starts at
  /// `origin`.
  int64_t origin = 0;
  std::optional<int64_t> whole;

  int64_t wholeExtent() const { return whole.value_or(extent); }
};

/// At position i of `axis`, an operand is read at `reach` indices from origin + i * scale on: a
/// window, if that is more than one. With no axis, every part needs the whole dimension.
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

  /// The strides of a dense copy of what a block of the space with these extents reads. A dimension
  /// that is one element for all blocks has 0.
  Shape strides(const Shape &block) const;
  /// The part of the operand's view that a window of the space reads.
  Box readBox(const Box &window) const;
  void transpose(const Axes &permutation);
  /// Shrinks each broadcast dimension to one element, which no axis indexes.
  void dropBroadcasts();
};

struct IterationSpace {
  std::vector<Axis> axes;
  /// The axes of the results, in order.
  Axes resultAxes;
  /// The anchor's operands, and those of the pointwise work that follows it.
  std::vector<Access> inputs;
  std::vector<Access> extras;
  /// How partial results along the reduced axis combine, and the type that they have for that.
  ir::Combine combine = ir::Combine::Sum;
  DType partialType = DType::F32;

  /// The inputs, and then the extras.
  size_t operandCount() const { return inputs.size() + extras.size(); }
  const Access &operand(size_t index) const;
  /// The operands' tensors, each once.
  std::vector<TensorId> reads() const;
  std::optional<int64_t> reducedAxis() const;
  Shape extents() const;
  Shape resultShape() const;
  /// The part of the results that a window makes.
  Box resultBox(const Box &window) const;
};

using TypeOfTensor = std::function<DType(TensorId)>;
/// Gives the operand under another shape. Where no view can express that, it takes a copy.
using ReshapeOperand = std::function<Operand(const Operand &, const Shape &)>;

/// The operands and the result are the kernel's, in its order, and at most reshaped: channels
/// become groups and the channels of a group, and so do the heads of an attention.
IterationSpace iterationSpaceOf(const Kernel &kernel, const TypeOfTensor &typeOf,
                                const ReshapeOperand &reshape);

/// A space of parallel axes, which are those of its results. It has no operands.
IterationSpace parallelSpace(const Shape &shape);

/// An operand each of whose dimensions is indexed by one of the given axes, or by Index::none.
Access accessOf(Operand operand, DType type, const Axes &axes);

} // namespace quadrel::compiler
