// What a codelet does, and so which vertices can share it. Extents and strides are not part of
// that: Arguments.hpp has them. "Own: X" is the first index and the count of the tile's part of
// axis X.
#pragma once

#include "compiler/kernel/Kernel.hpp"
#include "quadrel/Target.hpp"

namespace quadrel::compiler {

/// Buffers: the inputs, then the body's results, which are dense. A result may be an input.
struct MapCodelet {
  struct Input {
    DType type = DType::F32;
    /// Whether one element serves a whole row.
    bool splat = false;

    auto operator<=>(const Input &) const = default;
  };
  ScalarBody body;
  /// The anchor, if `hasAnchor`, then the extras.
  std::vector<Input> inputs;
  bool hasAnchor = false;
  int64_t outerRank = 1;

  auto operator<=>(const MapCodelet &) const = default;
};

/// y[row, group, :] (+)= the sum over taps and k of x[row, tap, group, k] * w[group, tap, k, :].
/// Buffers: x, w, y. Own: k.
struct MatrixCodelet {
  DType operand = DType::F32;
  DType result = DType::F32;
  int64_t rowRank = 1;
  int64_t tapRank = 0;
  /// If not 0, the sums are rounded to `result` after every so many inputs, as on the chip.
  int64_t passInputs = 0;
  /// For a product of 8 bits, in which `operand` is the encoding of x: that of w.
  std::optional<DType> weights;
  /// If set, a buffer of indices of this type follows w. Each group reads the one of w's `matrices`
  /// that its index chooses, or zeros.
  std::optional<DType> index;
  int64_t matrices = 0;
  /// Whether a matmul's w lies as [group, :, k]. The matrix unit loads it either way.
  bool isTransposed = false;

  auto operator<=>(const MatrixCodelet &) const = default;
};

/// A matmul whose weights are expanded as they are read, as ir::PackedContract defines them.
/// Buffers: x [M, G, K / G], codes [G, bytes, N], scales and zeros [G, N], y [M, N]. Own: G.
struct PackedMatrixCodelet {
  DType operand = DType::F32;
  int64_t bits = 4;
  /// Whether one element serves all the columns.
  bool scalesAreSplat = false;
  bool zerosAreSplat = false;

  auto operator<=>(const PackedMatrixCodelet &) const = default;
};

/// Attention over a run of keys, folded into what earlier runs gave. It holds the scores of one
/// head's queries at a time, and for every query the greatest score so far and the sum of the
/// powers. Buffers: q [B, S, G, R, D], k [B, G, D, T], v [B, G, T, E], a bias and a mask
/// [B, G, R, S, T] and lengths [B] if it has them, y [B, S, G, R, E], scratch. Own: S, T.
struct AttentionCodelet {
  /// A bias or a mask.
  struct Adjustment {
    DType type = DType::Bool;
    /// Whether one element serves all the keys.
    bool isSplat = false;

    auto operator<=>(const Adjustment &) const = default;
  };

  DType operand = DType::F32;
  std::optional<Adjustment> bias;
  std::optional<Adjustment> mask;
  // As in ir::Attention.
  bool causal = false;
  bool zeroMaskedRows = false;
  bool zeroNaNRows = false;
  bool addsFill = false;
  bool hasLengths = false;

  auto operator<=>(const AttentionCodelet &) const = default;
};

/// Pooling or, if `weighted`, a depthwise convolution: y[row, :] combines x[row, tap, :] over taps.
/// Buffers: x, w if weighted, y.
struct WindowCodelet {
  DType operand = DType::F32;
  DType result = DType::F32;
  ir::Combine combine = ir::Combine::Sum;
  bool weighted = false;
  int64_t tapRank = 1;

  auto operator<=>(const WindowCodelet &) const = default;
};

/// Buffers: x [A, R, C], y [A, C]. Own: R.
struct ReduceCodelet {
  DType operand = DType::F32;
  DType result = DType::F32;
  ir::Combine combine = ir::Combine::Sum;
  /// C is 1, so vectors lie along R.
  bool alongRows = false;

  auto operator<=>(const ReduceCodelet &) const = default;
};

/// An op along whole lines. Buffers: x [A, R, C], y. For Softmax and Norm, C is 1.
struct LineCodelet {
  enum class Kind : std::uint8_t { ArgReduce, Scan, Sort, Softmax, Norm };
  Kind kind = Kind::Scan;
  DType operand = DType::F32;
  DType result = DType::F32;
  ir::Combine combine = ir::Combine::Sum;
  /// ArgReduce's `last`, Sort's `descending`, or Norm's `centred`.
  bool flag = false;

  auto operator<=>(const LineCodelet &) const = default;
};

/// How a codelet goes over indices, and finds the element that each chooses in the tile's block of
/// a table. An index chooses a position along the table axes, which are consecutive axes of the
/// table. Own: the table axes; then, if `isStraddled`, the two axes that Indexed.hpp calls before
/// and after.
struct IndexWalk {
  DType index = DType::I64;
  int64_t loops = 3;
  int64_t tableAxes = 1;
  /// One index serves the whole last loop, which is contiguous.
  bool byRows = false;
  /// The table axes span more than the indexed axis.
  bool isStraddled = false;

  auto operator<=>(const IndexWalk &) const = default;
};

/// Selects from the tile's part of the table, and gives 0 for an index elsewhere.
/// Buffers: table, indices, values.
struct GatherCodelet {
  /// An unsigned integer of the elements' size.
  DType bits = DType::U32;
  IndexWalk walk;

  auto operator<=>(const GatherCodelet &) const = default;
};

/// Combines values into the tile's part of the table. Buffers: table, indices, values, y. In place,
/// y is there only if `result` is wider than `operand`: it is then scratch for the elements that
/// change, so that each is rounded once.
struct ScatterCodelet {
  DType operand = DType::F32;
  DType result = DType::F32;
  ir::Combine combine = ir::Combine::Replace;
  IndexWalk walk;
  bool isInPlace = false;

  auto operator<=>(const ScatterCodelet &) const = default;
};

/// Turns a scatter that combines into one that replaces: y[i] is old[i], combined with each of the
/// values along the last loop whose index equals that of i. Buffers: indices, values, old, y. The
/// last two have the table's strides. It has no table axes.
struct MergeCodelet {
  DType type = DType::F32;
  ir::Combine combine = ir::Combine::Sum;
  IndexWalk walk;

  auto operator<=>(const MergeCodelet &) const = default;
};

using CodeletSpec =
    std::variant<MapCodelet, MatrixCodelet, PackedMatrixCodelet, AttentionCodelet, WindowCodelet,
                 ReduceCodelet, LineCodelet, GatherCodelet, ScatterCodelet, MergeCodelet>;

constexpr DType unsignedOfSize(int64_t bytes) {
  if (bytes <= 2)
    return bytes == 1 ? DType::U8 : DType::U16;
  return bytes == 4 ? DType::U32 : DType::U64;
}

/// A function name such as "matmul_f32". Different codelets may have the same one.
std::string nameOf(const CodeletSpec &spec);
/// Its size on the chip, from its operation counts.
int64_t codeBytes(const CodeletSpec &spec, const Target &target);

} // namespace quadrel::compiler
