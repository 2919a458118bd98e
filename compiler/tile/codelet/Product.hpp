#pragma once

#include "compiler/tile/codelet/Arithmetic.hpp"

namespace quadrel::compiler::codelet {

/// y[row, :] (+)= the sum over taps and k of x[row, tap, k] * w[tap, k, :].
struct Product {
  /// A buffer, where a matrix starts in it, and for w and y the distance between its rows.
  struct Matrix {
    Memory memory;
    Val start;
    Val rowStride;
  };
  Matrix x, w, y;
  /// How rows and taps step through x.
  std::vector<Stride> rows, taps;
  Val depth, columns, wTapStride, accumulate;
  /// As in MatrixCodelet.
  DType result = DType::F32;
  int64_t passInputs = 0;
  /// For a product of 8 bits: what the bytes of x and of w mean.
  std::optional<std::array<DType, 2>> encodings;
  /// If set, it gives a vector of w[tap, k, column...], which is then not simply loaded.
  std::function<Val(const Val &tap, const Val &k, const Val &column, const Val &mask)> expand;
};

void write(Emitter &emit, const Product &product);

} // namespace quadrel::compiler::codelet
