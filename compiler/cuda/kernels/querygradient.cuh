// The gradient of the queries, and the softmax's statistics. attentiongradient.cuh explains the
// words.

constexpr Index BLOCKS = (QUERIES + OWN_ROWS - 1) / OWN_ROWS;

DEVICE f32 deltaOf(const Args &a, Index batch, Index head, Index query) {
  f32 sum = 0;
  UNROLL for (int first = 0; first < VALUES; first += 32) {
    if (const Index column = first + threadIdx.x % 4 * 8; column < VALUES && query < QUERIES) {
      const auto g = read<8>(a.g, a.g.row(batch, query, head), column);
      const auto result = read<8>(a.result, a.result.row(batch, query, head), column);
      UNROLL for (int i = 0; i < 8; ++i) { sum = fmaf(g[i], result[i], sum); }
    }
  }
  return sumInRow(sum);
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENTS) KERNEL(const Args a) {
  extern __shared__ __align__(1024) u8 memory[];
  const Shared shared{sharedAddress(memory)};
  // Under a causal mask the last queries have the most work, so they start first.
  const Index batch = blockIdx.x / BLOCKS / HEADS, head = blockIdx.x / BLOCKS % HEADS;
  const Index first = (BLOCKS - 1 - blockIdx.x % BLOCKS) * OWN_ROWS;
  // The shuffle tells the compiler that a warp's threads agree.
  const int team = __shfl_sync(~0u, threadIdx.x / 128, 0);
  const Index top = first + team * 64;
  const auto isSeen = [&](Index key, Index end) {
    return key < KEYS && !(SKIPS_FUTURE && isFuture(end - 1, key, KEYS));
  };
  const auto load = [&](Index step) {
    if (isSeen(step * 64, first + OWN_ROWS)) {
      loadTile<64, KEYS, DEPTH>(shared.depth(step % STAGES), a.k, batch, head / REPEATS, step * 64);
      loadTile<64, KEYS, VALUES>(shared.values(step % STAGES), a.v, batch, head / REPEATS,
                                 step * 64);
    }
    commitCopies();
  };

  awaitInputs();
  loadTile<OWN_ROWS, QUERIES, DEPTH>(shared.ownDepth(), a.q, batch, head, first);
  loadTile<OWN_ROWS, QUERIES, VALUES>(shared.ownValues(), a.g, batch, head, first);
  UNROLL for (int step = 0; step < STAGES - 1; ++step) { load(step); }
  const f32 deltas[2] = {deltaOf(a, batch, head, first + rowOf(0)),
                         deltaOf(a, batch, head, first + rowOf(1))};
  f32 sums[8 * DEPTH_PANELS][4] = {}, greatest[2] = {-infinity(), -infinity()}, totals[2] = {};

#pragma unroll 1
  for (Index step = 0; isSeen(step * 64, first + OWN_ROWS); ++step) {
    const Index key = step * 64;
    awaitTiles<STAGES - 2>();
    load(step + STAGES - 1);
    if (THREADS > 128 && (top >= QUERIES || !isSeen(key, top + 64)))
      continue;
    f32 scores[8][4], slopes[8][4];
    shared.startProducts(team, step % STAGES, scores, slopes);
    awaitProduct<1>(scores);
    u32 flat = 0;
    UNROLL for (int n = 0; n < 32; ++n) {
      flat |= u32(!adjust(at(scores, n / 16, n % 16), a, batch, head, first + rowOf(n / 16),
                          key + columnOf(n % 16)))
              << n;
    }
    if ((KEYS % 64 != 0 && key + 64 > KEYS) || (SKIPS_FUTURE && isFuture(top, key + 63, KEYS))) {
      UNROLL for (int n = 0; n < 32; ++n) {
        if (!isSeen(key + columnOf(n % 16), first + rowOf(n / 16) + 1))
          at(scores, n / 16, n % 16) = -infinity();
      }
    }
    f32 decays[2];
    UNROLL for (int r = 0; r < 2; ++r) {
      f32 raised = greatest[r];
      UNROLL for (int i = 0; i < 16; ++i) { raised = fmaxf(raised, at(scores, r, i)); }
      raised = fmaxf(raised, shuffleXor(raised, 1));
      raised = fmaxf(raised, shuffleXor(raised, 2));
      const f32 shift = raised == -infinity() ? 0 : raised;
      decays[r] = fastExp2((greatest[r] - shift) * UNIT);
      greatest[r] = raised;
      totals[r] *= decays[r];
      UNROLL for (int i = 0; i < 16; ++i) {
        f32 &x = at(scores, r, i);
        x = fastExp2(SCALES_LATE ? fmaf(x, UNIT, -shift * UNIT) : (x - shift) * UNIT);
        totals[r] += x;
      }
    }
    awaitProduct<0>(slopes);
    UNROLL for (int r = 0; r < 2; ++r) {
      UNROLL for (int i = 0; i < 16; ++i) {
        at(slopes, r, i) =
            flat >> (16 * r + i) & 1 ? 0 : at(scores, r, i) * (at(slopes, r, i) - deltas[r]);
      }
      UNROLL for (int i = 0; i < 16 * DEPTH_PANELS; ++i) { at(sums, r, i) *= decays[r]; }
    }
    u32 pairs[16];
    narrowAll(pairs, slopes);
    startSums(sums, pairs, shared.depth(step % STAGES));
    awaitProduct<0>(sums);
  }
  awaitCopies<0>();

  UNROLL for (int r = 0; r < 2; ++r) {
    const Index query = first + rowOf(r);
    const f32 total = sumInRow(totals[r]);
    const bool counts = query < QUERIES && !(ZERO_MASKED_ROWS && total == 0);
    const f32 factor = counts ? 1 / total : 0;
    if (query < QUERIES)
      writeRow<DEPTH>(a.dq.data + a.dq.row(batch, query, head), sums, r, factor * f32(SCALE));
    if (threadIdx.x % 4 == 0 && query < 64 * QUERY_STEPS) {
      f32 *to =
          a.statistics + ((batch * HEADS + head) * QUERY_STEPS + query / 64) * 192 + query % 64;
      // A bias may be so large that it would absorb the logarithm.
      to[0] = !counts       ? infinity()
              : SCALES_LATE ? fmaf(greatest[r], UNIT, do_log(total) * LOG2_E)
                            : greatest[r];
      to[64] = factor;
      to[128] = counts ? deltas[r] : 0;
    }
  }
}
