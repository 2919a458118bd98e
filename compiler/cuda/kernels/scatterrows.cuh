// Adds whole rows of updates to rows of [VALUES, COLUMNS], in place and in order, as an embedding's
// gradient does. A warp has 32 packs of WIDTH columns, in the rows that are its own among OWNERS.
// It looks through the indices 32 at a time, and queues those that it owns, one in each of BATCH
// lanes.

constexpr int BATCH = 8;
constexpr Index TILES = (COLUMNS + 32 * WIDTH - 1) / (32 * WIDTH);

/// All the loads of a batch are in flight together, so a row that it has twice is passed on in
/// registers.
DEVICE void addBatch(const Args &a, Index update, Index row, int count, Index column) {
  Index rows[BATCH];
  Pack<f32, WIDTH> sums[BATCH], terms[BATCH];
  const Index inside = min(column, COLUMNS - WIDTH);
  UNROLL for (int i = 0; i < BATCH; ++i) {
    rows[i] = __shfl_sync(~0u, row, min(i, count - 1));
    const Index from = __shfl_sync(~0u, update, min(i, count - 1));
    terms[i] = read<WIDTH>(a.updates, a.updates.row(0, from), inside);
    sums[i] = loadPack<WIDTH>(a.data + (rows[i] * COLUMNS + inside));
  }
  UNROLL for (int i = 0; i < BATCH; ++i) {
    UNROLL for (int earlier = 0; earlier < i; ++earlier) {
      if (rows[earlier] == rows[i])
        sums[i] = sums[earlier];
    }
    UNROLL for (int j = 0; j < WIDTH; ++j) { sums[i].at[j] += terms[i].at[j]; }
    if (i < count && column < COLUMNS)
      storePack(a.data + (rows[i] * COLUMNS + column), sums[i]);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  constexpr int IN_FLIGHT = 4;
  const Index warp = Index(blockIdx.x) * (THREADS / 32) + threadIdx.x / 32, owner = warp / TILES;
  const int lane = threadIdx.x % 32;
  const Index column = (warp % TILES * 32 + lane) * WIDTH;
  Index queuedUpdate = 0, queuedRow = 0;
  int count = 0;
  awaitInputs();
  for (Index first = 0; first < INDICES; first += 32 * IN_FLIGHT) {
    u64 rows[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      rows[i] = i64(
          element(a.indices, a.indices.row(0, min(first + 32 * i + lane, INDICES - 1)), Index(0)));
    }
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      const bool isOwn =
          first + 32 * i + lane < INDICES && rows[i] < VALUES && Index(rows[i]) % OWNERS == owner;
      for (u32 lanes = __ballot_sync(~0u, isOwn); lanes != 0; lanes &= lanes - 1) {
        const int found = __ffs(lanes) - 1;
        const Index row = __shfl_sync(~0u, Index(rows[i]), found);
        if (lane == count) {
          queuedUpdate = first + 32 * i + found;
          queuedRow = row;
        }
        if (++count == BATCH) {
          addBatch(a, queuedUpdate, queuedRow, BATCH, column);
          count = 0;
        }
      }
    }
  }
  if (count > 0)
    addBatch(a, queuedUpdate, queuedRow, count, column);
}
