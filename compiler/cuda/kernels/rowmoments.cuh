// The two halves of a norm that has been folded into the products around it, as FoldNorms.hpp
// describes. Four neighbouring threads share a row. Moments lie as [pieces, M, 2], and a piece is
// what those threads finish at once.

constexpr int PIECE_COLUMNS = 4 * WIDTH;

DEVICE f32 acrossPiece(f32 x) {
  x += shuffleXor(x, 1);
  return x + shuffleXor(x, 2);
}

/// The moments are those of the values as they were stored, since the next product reads those.
template <class A>
DEVICE void writeMoments(const A &a, const Tile &tile, int row, int column, const Finished &x) {
  if constexpr (WRITES_MOMENTS) {
    f32 sum = 0, squares = 0;
    UNROLL for (int i = 0; i < WIDTH; ++i) { sum = i == 0 ? x[0] : sum + x[i]; }
    const f32 mean = acrossPiece(sum) * (1.f / PIECE_COLUMNS);
    UNROLL for (int i = 0; i < WIDTH; ++i) { squares = fmaf(x[i] - mean, x[i] - mean, squares); }
    const f32 moments[2] = {mean, acrossPiece(squares)};
    if (threadIdx.x % 4 == 0 && tile.has(row, column))
      write(a.writtenMoments + 2 * ((tile.n + column) / PIECE_COLUMNS * M + tile.m + row), moments);
  }
}

/// (x - mean) * scale normalises a row.
struct RowNorm {
  f32 mean, scale;
};

/// A thread's quarter of the moments of a row. Where the row has run out, it has the first again.
/// They are merged only after the tile has been multiplied, as their loads queue behind all that
/// the copy engine has asked for.
struct RowPieces {
  static constexpr int COUNT = (NORM_PIECES + 3) / 4;
  Pack<f32, 2> moments[COUNT];

  static DEVICE bool exists(int i) {
    return 4 * i + 4 <= NORM_PIECES || 4 * i + threadIdx.x % 4 < NORM_PIECES;
  }

  template <class A> DEVICE void fetch(const A &a, const Tile &tile, int row) {
    if constexpr (READS_MOMENTS) {
      const f32 *const mine = a.readMoments + 2 * min(tile.m + row, M - 1);
      UNROLL for (int i = 0; i < COUNT; ++i) {
        moments[i] = loadPack<2>(mine + 2 * M * (exists(i) ? 4 * i + threadIdx.x % 4 : 0));
      }
    }
  }

  DEVICE RowNorm merge() const {
    if constexpr (!READS_MOMENTS)
      return {};
    // Distances from the first piece's mean are small, however far the row is from zero.
    const f32 first = __shfl_sync(~0u, moments[0][0], 0, 4);
    f32 distances = 0, between = 0, within = 0;
    UNROLL for (int i = 0; i < COUNT; ++i) {
      const f32 distance = moments[i][0] - first;
      distances += distance;
      between = fmaf(distance, distance, between);
      within += exists(i) ? moments[i][1] : 0;
    }
    const f32 shift = acrossPiece(distances) * (1.f / NORM_PIECES), mean = first + shift;
    const f32 spread = acrossPiece(fmaf(within, 1.f / PIECE_COLUMNS, between));
    const f32 variance = do_relu(fmaf(-shift, shift, spread * (1.f / NORM_PIECES)));
    if constexpr (!CENTRED)
      return {0, do_rsqrt(fmaf(mean, mean, variance) + f32(EPSILON))};
    // A constant row normalises to zeros. A large scale would only magnify the sums' rounding.
    return {mean, do_rsqrt(variance + f32(EPSILON)) * f32(variance != 0)};
  }
};
