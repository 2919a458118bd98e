// A product on mma.sync, for sm_75 and later. Both operands are read along K in chunks of 16 bytes.
// A step is 8 chunks of each row, and STAGES steps are in flight. WARPS_K warps split each step,
// and their sums meet in shared memory, from which the epilogue reads whole rows.

constexpr int THREADS = 32 * WARPS_M * WARPS_N * WARPS_K;
constexpr int CHUNK = 16 / sizeof(Element), STEP = 8 * CHUNK, STEPS = (K + STEP - 1) / STEP;
constexpr int WARP_M = TILE_M / WARPS_M, WARP_N = TILE_N / WARPS_N;
constexpr int STAGE_BYTES = (TILE_M + TILE_N) * 128, PITCH = TILE_N + 8;
constexpr int PASSES = (TILE_M * TILE_N / WIDTH + THREADS - 1) / THREADS;
constexpr bool FETCHES_FIRST = PASSES * sizeof(Extras) <= 128;

/// Where a chunk lies in a stage. Eight rows put one chunk in eight different banks.
DEVICE u32 swizzled(int row, int chunk) { return row * 128 + (chunk ^ (row % 8)) * 16; }

template <bool Left> DEVICE void loadStep(const Args &a, const Tile &tile, u32 shared, int step) {
  constexpr int ROWS_HERE = Left ? TILE_M : TILE_N;
  const u32 stage = shared + step % STAGES * STAGE_BYTES + (Left ? 0 : TILE_M * 128);
  const int chunk = threadIdx.x % 8;
  const Index k = Index(step) * STEP + chunk * CHUNK;
  UNROLL for (int first = 0; first < ROWS_HERE; first += THREADS / 8) {
    const int row = first + threadIdx.x / 8;
    if (ROWS_HERE % (THREADS / 8) != 0 && row >= ROWS_HERE)
      break;
    Index at;
    bool inside = K % STEP == 0 || k < K;
    if constexpr (Left) {
      inside &= lhsAt(a, tile.batch, tile.m + row, k, at) && (M % TILE_M == 0 || tile.m + row < M);
    } else {
      inside &= rhsRow(a, tile.batch, tile.n + row, at) && (N % TILE_N == 0 || tile.n + row < N);
      at += a.w.step(k);
    }
    // The operands' integers may differ in their signs.
    const Element *const data = Left ? a.x.data : reinterpret_cast<const Element *>(a.w.data);
    copyChunk(stage + swizzled(row, chunk), data + (inside ? at : 0), inside);
  }
}

/// Asks L2 for the weights that do not fit in the stages. Blocks that read the same ones take
/// turns.
DEVICE void prefetchWeights(const Args &a, const Tile &tile) {
  constexpr int LATER = STEPS > STAGES - 1 ? STEPS - (STAGES - 1) : 0;
  for (Index at = tile.m / TILE_M * THREADS + threadIdx.x; at < TILE_N * LATER;
       at += TILES_M * THREADS) {
    const Index n = min(tile.n + at % TILE_N, N - 1), k = (STAGES - 1 + at / TILE_N) * STEP;
    prefetch(a.w.data + Index(a.w.row(tile.batch, n) + a.w.step(k)));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  extern __shared__ __align__(1024) u8 memory[];
  const u32 shared = sharedAddress(memory);
  const Tile tile(blockIdx.x);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, part = warp / (WARPS_M * WARPS_N);
  const int top = warp / WARPS_N % WARPS_M * WARP_M, side = warp % WARPS_N * WARP_N;

  if constexpr (!RHS_IS_WEIGHT)
    awaitInputs();
  UNROLL for (int step = 0; step < STAGES - 1 && step < STEPS; ++step) {
    loadStep<false>(a, tile, shared, step);
  }
  if constexpr (RHS_IS_WEIGHT) {
    prefetchWeights(a, tile);
    awaitInputs();
  }
  UNROLL for (int step = 0; step < STAGES - 1; ++step) {
    if (step < STEPS)
      loadStep<true>(a, tile, shared, step);
    commitCopies();
  }
  const auto slotOf = [&](int pass) { return (pass * THREADS + int(threadIdx.x)) * WIDTH; };
  Extras extras[FETCHES_FIRST ? PASSES : 1];
  if constexpr (FETCHES_FIRST) {
    UNROLL for (int pass = 0; pass < PASSES; ++pass) {
      extras[pass] = tile.fetchAt(a, slotOf(pass) / TILE_N % TILE_M, slotOf(pass) % TILE_N);
    }
  }

  Value sums[WARP_M / 16][WARP_N / 8][4] = {};
#pragma unroll 1
  for (int step = 0; step < STEPS; ++step) {
    awaitCopies<STAGES - 2>();
    if (step + STAGES - 1 < STEPS) {
      loadStep<true>(a, tile, shared, step + STAGES - 1);
      loadStep<false>(a, tile, shared, step + STAGES - 1);
    }
    commitCopies();
    const u32 left = shared + step % STAGES * STAGE_BYTES, right = left + TILE_M * 128;
    UNROLL for (int slice = 0; slice < 4 / WARPS_K; ++slice) {
      const int chunk = 2 * (slice * WARPS_K + part);
      u32 x[WARP_M / 16][4], w[WARP_N / 16][4];
      UNROLL for (int i = 0; i < WARP_M / 16; ++i) {
        loadMatrices(x[i], left + swizzled(top + lane % 16, chunk + lane / 16) + i * 2048);
      }
      UNROLL for (int j = 0; j < WARP_N / 16; ++j) {
        const int row = side + lane / 16 * 8 + lane % 8;
        loadMatrices(w[j], right + swizzled(row, chunk + lane / 8 % 2) + j * 2048);
      }
      UNROLL for (int i = 0; i < WARP_M / 16; ++i) {
        UNROLL for (int j = 0; j < WARP_N / 8; ++j) {
          multiply(sums[i][j], x[i], w[j / 2][j % 2 * 2], w[j / 2][j % 2 * 2 + 1]);
        }
      }
    }
  }

  awaitCopies<0>();
  auto &staged = *reinterpret_cast<Value(*)[WARPS_K][TILE_M][PITCH]>(memory);
  UNROLL for (int i = 0; i < WARP_M / 8; ++i) {
    UNROLL for (int j = 0; j < WARP_N / 8; ++j) {
      const Value pair[2] = {sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
      write(&staged[part][top + i * 8 + lane / 4][side + j * 8 + lane % 4 * 2], pair);
    }
  }
  __syncthreads();
#pragma unroll(FETCHES_FIRST ? PASSES : 4)
  for (int pass = 0; pass < PASSES; ++pass) {
    const int row = slotOf(pass) / TILE_N, column = slotOf(pass) % TILE_N;
    if (row >= TILE_M)
      break;
    Value values[WIDTH];
    UNROLL for (int from = 0; from < WARPS_K; ++from) {
      const auto partial = loadPack<WIDTH>(&staged[from][row][column]);
      UNROLL for (int i = 0; i < WIDTH; ++i) {
        values[i] = from == 0 ? partial[i] : do_add(values[i], partial[i]);
      }
    }
    tile.finishAt(a, row, column, values,
                  FETCHES_FIRST ? extras[FETCHES_FIRST ? pass : 0] : tile.fetchAt(a, row, column));
  }
}
