// The epilogue of wgmma.cuh as a loop, for the long bodies of training. Written out for each of a
// thread's elements, they would outgrow the instruction cache.
//
// A warp takes its rows of a tile one span of columns at a time, and a span in pieces of TOGETHER
// passes. A thread keeps to the same WIDTH columns throughout a span. So it fetches the extras that
// are alike in every row once, and the others, the streams, one piece ahead.
//
// With SUMMED results, all the tiles of a block lie in the same columns, and it writes one part of
// each sum.

static_assert(SPAN == 64);
constexpr int LANES_ACROSS = SPAN / WIDTH, PASS_ROWS = 32 / LANES_ACROSS;
constexpr int PIECES = 2 * SLABS * PASSES / TOGETHER, UNIT_PIECES = PASSES / TOGETHER;
constexpr int TEAM_THREADS = 32 * TEAM_WARPS;

/// Registers cannot be indexed, so this branches to the stores of one of `Count` units.
template <int First, int Count> DEVICE void stageUnit(const Sums &sums, int unit, u32 staging) {
  if constexpr (Count > 1) {
    if (unit < First + Count / 2)
      stageUnit<First, Count / 2>(sums, unit, staging);
    else
      stageUnit<First + Count / 2, Count - Count / 2>(sums, unit, staging);
  } else {
    const int lane = threadIdx.x % 32;
    const f32 *pairs = sums[First / 2 % SLABS] + First / (2 * SLABS) * (SPAN / 2) + First % 2 * 2;
    UNROLL for (int j = 0; j < SPAN / 8; ++j) {
      // The unit's number keeps the compiler from merging the branches again.
      asm volatile("st.shared.v2.f32 [%0], {%1, %2}; // %3" ::"r"(
                       staging + 4 * stagedAt(lane / 4, j * 8 + lane % 4 * 2)),
                   "f"(pairs[j * 4]), "f"(pairs[j * 4 + 1]), "n"(First)
                   : "memory");
    }
  }
}

/// A warp's sums down each column of the block's tiles. A thread has KEPT columns of each span.
struct ColumnSums {
  static constexpr int COUNT = SUMMED > 0 ? SUMMED : 1, KEPT = SPAN / 32;
  f32 kept[SPANS][COUNT][KEPT] = {};

  /// Adds up the threads that share columns, of which each keeps half at every turn. The spans come
  /// in order, and rotate through the first place.
  DEVICE void addSpan(f32 (&totals)[COUNT][WIDTH]) {
    UNROLL for (int sum = 0; sum < SUMMED; ++sum) {
      f32 *own = totals[sum];
      UNROLL for (int half = WIDTH / 2; half >= KEPT; half /= 2) {
        const int mask = 32 * half / WIDTH;
        const bool isUpper = threadIdx.x & mask;
        UNROLL for (int i = 0; i < half; ++i) {
          own[i] = (isUpper ? own[half + i] : own[i]) +
                   shuffleXor(isUpper ? own[i] : own[half + i], mask);
        }
      }
      UNROLL for (int i = 0; i < KEPT; ++i) {
        const f32 first = kept[0][sum][i] + own[i];
        UNROLL for (int span = 1; span < SPANS; ++span) {
          kept[span - 1][sum][i] = kept[span][sum][i];
        }
        kept[SPANS - 1][sum][i] = first;
      }
    }
  }

  /// Adds up the warps, through their staging memory.
  DEVICE void write(const Args &a, f32 *staging, int warp) const {
    const int lane = threadIdx.x % 32;
    const int column = lane % LANES_ACROSS * WIDTH + lane / LANES_ACROSS * KEPT;
    __syncwarp();
    UNROLL for (int at = 0; at < SUMMED * SPANS; ++at) {
      ::write(staging + warp * 8 * 72 + at * SPAN + column, kept[at % SPANS][at / SPANS]);
    }
    asm volatile("bar.sync 1, %0;" ::"n"(TEAMS * TEAM_THREADS) : "memory");
    const Tile tile = tileAt(blockIdx.x);
#pragma unroll 1
    for (int at = threadIdx.x; at < SUMMED * TILE_N; at += TEAMS * TEAM_THREADS) {
      f32 total = 0;
      UNROLL for (int other = 0; other < TEAMS * TEAM_WARPS; ++other) {
        total += staging[other * 8 * 72 + at];
      }
      if (const Index n = tile.n + at % TILE_N; n < N)
        partsOf(a, at / TILE_N)[tile.m / TILE_M * N + n] = total;
    }
  }
};

DEVICE void runRolledTiles(const Args &a, const Shared &shared, int warp) {
  const int lane = threadIdx.x % 32, group = warp / 4 % GROUPS, left = lane % LANES_ACROSS * WIDTH;
  const int top = group * SLABS * 64 + warp % 4 * 16 + lane / LANES_ACROSS;
  const auto rowOf = [&](int piece, int pass) {
    const u32 down = piece * TOGETHER * PASS_ROWS;
    return top + int(down / 16 * 64 + down % 16) + pass * PASS_ROWS;
  };
  f32 *const staging = shared.staging() + warp * 8 * 72;

  ColumnSums columnSums;
  Sums sums;
#pragma unroll 1
  for (u32 round = warp / TEAM_WARPS; blockIdx.x + round * STRIDE < TILES; round += TEAMS) {
    const Tile tile = tileAt(blockIdx.x + round * STRIDE);
    Extras fixed = tile.fetchAt(a, 0, left), next[TOGETHER];
    const auto fetchPiece = [&](int span, int piece) {
      UNROLL for (int pass = 0; pass < TOGETHER; ++pass) {
        next[pass] = tile.fetchAt(a, rowOf(piece, pass), span * SPAN + left);
      }
    };
    fetchPiece(0, 0);
    multiplyTile(a, shared, round, group, sums);

#pragma unroll 1
    for (int span = 0; span < SPANS; ++span) {
      f32 totals[ColumnSums::COUNT][WIDTH] = {};
#pragma unroll 1
      for (int piece = 0; piece < PIECES; ++piece) {
        Extras extras[TOGETHER];
        UNROLL for (int pass = 0; pass < TOGETHER; ++pass) {
          extras[pass] = withStreams(fixed, next[pass]);
        }
        if (const int after = span * PIECES + piece + 1; after < SPANS * PIECES)
          fetchPiece(after / PIECES, after % PIECES);
        if (piece % UNIT_PIECES == 0) {
          __syncwarp();
          stageUnit<0, UNITS>(sums, span * 2 * SLABS + piece / UNIT_PIECES,
                              __cvta_generic_to_shared(staging));
          __syncwarp();
        }
        f32 values[TOGETHER][WIDTH];
        UNROLL for (int at = 0; at < TOGETHER * WIDTH; at += 4) {
          const auto four =
              loadPack<4>(staging + stagedAt(rowOf(piece, at / WIDTH) % 8, left + at % WIDTH));
          UNROLL for (int i = 0; i < 4; ++i) { values[at / WIDTH][at % WIDTH + i] = four[i]; }
        }
        UNROLL for (int pass = 0; pass < TOGETHER; ++pass) {
          const Index m = tile.m + rowOf(piece, pass), n = tile.n + span * SPAN + left;
          if ((M % TILE_M == 0 || m < M) && (N % TILE_N == 0 || n < N))
            finish(a, resultRow(tile.batch, m), resultColumn(tile.batch, n), values[pass],
                   extras[pass], true, totals);
        }
      }
      if (span + 1 < SPANS)
        fixed = tile.fetchAt(a, 0, (span + 1) * SPAN + left);
      columnSums.addSpan(totals);
    }
    if constexpr (TILES <= STRIDE)
      break;
  }
  if constexpr (SUMMED > 0)
    columnSums.write(a, shared.staging(), warp);
}
