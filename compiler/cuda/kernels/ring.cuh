// The ring in shared memory through which matvec.cuh reads its weights. In a step, a block reads a
// SEGMENT of bytes from each of the 16 rows of a tile. STAGES steps are on their way at once.

constexpr int THREADS = 32 * WARPS, TILE_N = PAIRED ? 8 : 16;
constexpr Index ROW_BYTES = K * BITS / 8, SEGMENT = 128 * WARPS * ROUNDS;
constexpr Index SEGMENTS = (ROW_BYTES + SEGMENT - 1) / SEGMENT, TILES = (N + TILE_N - 1) / TILE_N;
/// Whether a block has more steps than stages.
constexpr bool REFILLS = (TILES + BLOCKS - 1) / BLOCKS * SEGMENTS > STAGES;

DEVICE Index tileAt(Index step) { return blockIdx.x + step / SEGMENTS * BLOCKS; }
DEVICE bool hasStep(Index step) { return (REFILLS || step < STAGES) && tileAt(step) < TILES; }
/// The column of the product that a row of a step's tile gives. Beyond the edge, any will do.
DEVICE Index columnAt(Index step, Index row) {
  return min(tileAt(step) * TILE_N + row % TILE_N, N - 1);
}
DEVICE Index bytesAt(Index step) {
  return ROW_BYTES % SEGMENT == 0 ? SEGMENT : min(SEGMENT, ROW_BYTES - step % SEGMENTS * SEGMENT);
}

DEVICE const u8 *segmentAt(const Args &a, Index step, Index row) {
  const Index n = columnAt(step, row);
  const void *start = row < 8 ? a.w0.data + a.w0.row(n) : a.w1.data + a.w1.row(n);
  return static_cast<const u8 *>(start) + step % SEGMENTS * SEGMENT;
}

struct Ring {
  /// With rows 16 bytes further apart, the runs of two rows meet no bank conflict.
  alignas(16) u8 stages[STAGES][16][SEGMENT + 16];

#if __CUDA_ARCH__ == 900
  // The copy engine's reads do not queue with those of the threads, of this kernel or of the one
  // before it. Weights are read once, so they are the first to leave the L2 cache.
  u64 barriers[STAGES];

  DEVICE void open() {
    if (threadIdx.x < STAGES) {
      initBarrier(sharedAddress(barriers + threadIdx.x), 1);
      publishBarriers();
    }
    __syncthreads();
  }

  DEVICE void start(const Args &a, Index step) {
    if (threadIdx.x % 32 != 0 || !hasStep(step))
      return;
    const u32 barrier = sharedAddress(barriers + step % STAGES), bytes = bytesAt(step);
    if (threadIdx.x == 0)
      arriveExpecting(barrier, 16 * bytes);
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    UNROLL for (int first = 0; first < 16; first += WARPS) {
      if (const Index row = first + threadIdx.x / 32; 16 % WARPS == 0 || row < 16)
        asm volatile(
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
            "[%0], [%1], %2, [%3], %4;" ::"r"(sharedAddress(stages[step % STAGES][row])),
            "l"(segmentAt(a, step, row)), "r"(bytes), "r"(barrier), "l"(policy)
            : "memory");
    }
  }

  DEVICE void awaitStep(Index step) {
    await(sharedAddress(barriers + step % STAGES), step / STAGES % 2);
  }
#else
  DEVICE void open() {}

  DEVICE void start(const Args &a, Index step) {
    UNROLL for (int i = 0; i < 4 * ROUNDS; ++i) {
      const Index at = (i * THREADS + threadIdx.x) * 16, row = at / SEGMENT, byte = at % SEGMENT;
      if (hasStep(step) && byte < bytesAt(step))
        copyChunk(sharedAddress(stages[step % STAGES][row] + byte), segmentAt(a, step, row) + byte,
                  true);
    }
    commitCopies();
  }

  DEVICE void awaitStep(Index) { awaitCopies<STAGES - 1>(); }
#endif
};
