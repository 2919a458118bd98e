// The arguments of each kind of codelet, by name. The planner fills in a struct of numbers, and the
// codelet reads the same struct of IR values. In between they are the constants of a vertex, in the
// order of the fields. The codelet's spec gives the length of each list. Strides count elements.
#pragma once

#include "lib/storage/Fields.hpp"
#include "lib/support/Types.hpp"

namespace quadrel::compiler {

/// One of a nest of loops, and how far a step of it moves in a buffer.
template <typename Word> struct StridedLoop {
  Word extent, stride;
};

template <typename Word> struct MapArguments {
  /// Of the outer axes, and then of the row.
  std::vector<Word> extents;
  /// For each input, along the outer axes.
  std::vector<std::vector<Word>> strides;
};

template <typename Word> struct MatrixArguments {
  /// Whether to add to what y holds.
  Word accumulate;
  Word groups, xGroupStride, wGroupStride, yGroupStride;
  /// The length of a row of w.
  Word columns;
  /// A transposed w has no taps, and `wTapStride` then goes from one of its columns to the next.
  Word wTapStride, yRowStride;
  /// With their strides in x.
  std::vector<StridedLoop<Word>> rows, taps;
};

template <typename Word> struct PackedMatrixArguments {
  /// Whether to add to what y holds.
  Word accumulate;
  Word rows, xRowStride, columns;
  /// The weights in a block.
  Word blockLength;
  /// From one block to the next.
  Word scaleStride, zeroStride;
};

template <typename Word> struct AttentionArguments {
  /// Whether y and the scratch hold what earlier keys gave.
  Word accumulate;
  /// The block's B, S, G, R, T, D and E.
  Word batch, queries, groups, heads, keys, depth, values;
  Word allQueries, allKeys;
  /// The bits of f64s.
  Word scale, fill;
  /// Empty for a buffer that the codelet does not take.
  std::vector<Word> biasStrides, maskStrides, lengthStrides;
};

template <typename Word> struct WindowArguments {
  Word channels;
  /// With their strides in x.
  std::vector<StridedLoop<Word>> rows, taps;
};

/// For a block [A, R, C].
template <typename Word> struct ReduceArguments {
  /// Whether to combine with what y holds.
  Word accumulate;
  Word outer, length, inner;
};

/// For a block [A, R, C].
template <typename Word> struct LineArguments {
  Word outer, length, inner;
  /// For Norm: the bits of an f64.
  Word epsilon;
};

/// For GatherCodelet, ScatterCodelet and MergeCodelet.
template <typename Word> struct IndexArguments {
  /// One of the loops over the elements, and how far a step of it moves in each buffer.
  struct Loop {
    Word extent, tableStride, indexStride, valueStride;
    /// How far it moves along the table axes, taken together as one.
    Word positionStride;
  };
  struct TableAxis {
    /// Of the whole axis, and within the tile's block.
    Word size, stride;
  };
  std::vector<Loop> loops;
  std::vector<TableAxis> tableAxes;
  /// The indices that are valid, and how far a step of one moves along the table axes.
  Word length, positionStride;
  /// For a gather: whether an index that the tile does not hold leaves the result as it is.
  Word accumulate;
  /// For a scatter that is not in place: the elements to copy first.
  Word tableElements;
};

/// Calls `visit` on each word of some arguments, in order.
template <typename Word, typename Arguments, typename Visit>
void forEachWord(Arguments &arguments, const Visit &visit) {
  using Plain = std::remove_const_t<Arguments>;
  if constexpr (std::is_same_v<Plain, Word>) {
    visit(arguments);
  } else if constexpr (isA<std::vector, Plain>) {
    for (auto &each : arguments)
      forEachWord<Word>(each, visit);
  } else {
    forEachField(arguments, [&](auto &field) { forEachWord<Word>(field, visit); });
  }
}

/// The arguments as a vertex's constants.
template <template <typename> typename Arguments>
Axes flatten(const Arguments<int64_t> &arguments) {
  Axes words;
  forEachWord<int64_t>(arguments, [&](int64_t word) { words.push_back(word); });
  return words;
}

} // namespace quadrel::compiler
