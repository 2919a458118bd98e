// What the kernels for Contract and Convolve share. Both are BATCH products of [M, K] by [N, K].
// A convolution's batches are its groups, and their results lie side by side, not stacked. A sum
// of WHOLE_K terms may be cut into PARTS, which are more batches.

DEVICE Index resultRow(Index batch, Index m) { return GROUPED ? m : batch * M + m; }
DEVICE Index resultColumn(Index batch, Index n) { return GROUPED ? batch * N + n : n; }

constexpr Index TILES_M = (M + TILE_M - 1) / TILE_M, TILES_N = (N + TILE_N - 1) / TILE_N;
constexpr Index TILES = BATCH * TILES_M * TILES_N;
/// Tiles that run together should share the larger operand, so that it is read once. A block that
/// sums its columns must keep to them, though.
constexpr bool DOWN_FIRST = M < N && SUMMED == 0;

struct Tile {
  Index batch, m, n;

  DEVICE explicit Tile(Index index)
      : batch(index / (TILES_M * TILES_N)),
        m((DOWN_FIRST ? index % TILES_M : index / TILES_N % TILES_M) * TILE_M),
        n((DOWN_FIRST ? index / TILES_M % TILES_N : index % TILES_N) * TILE_N) {}

  DEVICE Index firstK() const { return PARTS == 1 ? 0 : batch / (BATCH / PARTS) * K; }

  /// The extras of WIDTH results, at offsets in the tile. Beyond the edge, any will do.
  DEVICE Extras fetchAt(const Args &a, int row, int column) const {
    const Index down = M % TILE_M == 0 ? m + row : min(m + row, M - 1);
    const Index across = N % TILE_N == 0 ? n + column : min(n + column, N - WIDTH);
    return fetch(a, resultRow(batch, down), resultColumn(batch, across));
  }

  DEVICE bool has(int row, int column) const {
    return (M % TILE_M == 0 || m + row < M) && (N % TILE_N == 0 || n + column < N);
  }

  /// Stores nothing beyond the edge. Returns the first result as it is stored.
  template <int Count>
  DEVICE Finished finishAt(const Args &a, int row, int column, const Value (&values)[Count],
                           const Extras &extras) const {
    return finish < M % TILE_M != 0 ||
           N % TILE_N != 0 > (a, resultRow(batch, m + row), resultColumn(batch, n + column), values,
                              extras, has(row, column));
  }
};
