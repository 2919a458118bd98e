// The gradients of the keys and the values, summed over the heads that share them. Rows are keys
// here, and columns queries. attentiongradient.cuh explains the words.

constexpr Index BLOCKS = (KEYS + OWN_ROWS - 1) / OWN_ROWS;

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENTS) KERNEL(const Args a) {
  extern __shared__ __align__(1024) u8 memory[];
  const Shared shared{sharedAddress(memory)};
  const Index batch = blockIdx.x / BLOCKS / GROUPS, group = blockIdx.x / BLOCKS % GROUPS;
  const Index first = blockIdx.x % BLOCKS * OWN_ROWS;
  // The shuffle tells the compiler that a warp's threads agree.
  const int team = __shfl_sync(~0u, threadIdx.x / 128, 0);
  const Index top = first + team * 64;
  const Index start =
      SKIPS_FUTURE && first + QUERIES > KEYS ? (first + QUERIES - KEYS) / 64 * REPEATS : 0;
  const auto load = [&](Index step) {
    if (step < QUERY_STEPS * REPEATS) {
      const Index head = group * REPEATS + step % REPEATS, query = step / REPEATS * 64;
      loadTile<64, QUERIES, DEPTH>(shared.depth(step % STAGES), a.q, batch, head, query);
      loadTile<64, QUERIES, VALUES>(shared.values(step % STAGES), a.g, batch, head, query);
      if (threadIdx.x < 48)
        copyChunk(shared.depth(step % STAGES) + STATISTICS + threadIdx.x * 16,
                  a.statistics + ((batch * HEADS + head) * QUERY_STEPS + query / 64) * 192 +
                      threadIdx.x * 4,
                  true);
    }
    commitCopies();
  };

  awaitInputs();
  loadTile<OWN_ROWS, KEYS, DEPTH>(shared.ownDepth(), a.k, batch, group, first);
  loadTile<OWN_ROWS, KEYS, VALUES>(shared.ownValues(), a.v, batch, group, first);
  UNROLL for (int step = 0; step < STAGES - 1; ++step) { load(start + step); }
  f32 keySums[8 * DEPTH_PANELS][4] = {}, valueSums[8 * VALUE_PANELS][4] = {};

#pragma unroll 1
  for (Index step = start; step < QUERY_STEPS * REPEATS; ++step) {
    const Index head = group * REPEATS + step % REPEATS, query = step / REPEATS * 64;
    const int stage = step % STAGES;
    awaitTiles<STAGES - 2>();
    load(step + STAGES - 1);
    if (THREADS > 128 && (top >= KEYS || (SKIPS_FUTURE && isFuture(query + 63, top, KEYS))))
      continue;
    f32 scores[8][4], slopes[8][4];
    shared.startProducts(team, stage, scores, slopes);
    const f32 *statistics =
        reinterpret_cast<const f32 *>(memory + (shared.depth(stage) - shared.base) + STATISTICS);
    const auto statistic = [&](int which, int i) {
      return loadPack<2>(statistics + 64 * which + columnOf(i - i % 2))[i % 2];
    };
    awaitProduct<1>(scores);
    u32 flat = 0;
    UNROLL for (int n = 0; n < 32; ++n) {
      const int r = n % 2, i = n / 2;
      f32 &x = at(scores, r, i);
      flat |= u32(!adjust(x, a, batch, head, query + columnOf(i), first + rowOf(r))) << n;
      x = SCALES_LATE ? fastExp2(fmaf(x, UNIT, -statistic(0, i)))
                      : fastExp2((x - statistic(0, i)) * UNIT) * statistic(1, i);
    }
    if (SKIPS_FUTURE && isFuture(query, top + 63, KEYS)) {
      UNROLL for (int n = 0; n < 32; ++n) {
        if (isFuture(query + columnOf(n / 2), first + rowOf(n % 2), KEYS))
          at(scores, n % 2, n / 2) = 0;
      }
    }
    awaitProduct<0>(slopes);
    UNROLL for (int n = 0; n < 32; ++n) {
      const int r = n % 2, i = n / 2;
      at(slopes, r, i) =
          flat >> n & 1 ? 0 : at(scores, r, i) * (at(slopes, r, i) - statistic(2, i));
    }
    u32 weights[16], pairs[16];
    narrowAll(weights, scores);
    narrowAll(pairs, slopes);
    startSums(valueSums, weights, shared.values(stage));
    startSums(keySums, pairs, shared.depth(stage));
    awaitProduct<0>(valueSums);
    awaitProduct<0>(keySums);
  }
  awaitCopies<0>();

  UNROLL for (int r = 0; r < 2; ++r) {
    if (const Index key = first + rowOf(r); key < KEYS) {
      writeRow<DEPTH>(a.dk.data + a.dk.row(batch, key, group), keySums, r, f32(SCALE));
      writeRow<VALUES>(a.dv.data + a.dv.row(batch, key, group), valueSums, r, 1);
    }
  }
}
