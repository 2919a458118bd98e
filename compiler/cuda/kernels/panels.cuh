// Two products on tiles in shared memory, by wgmma on Hopper and otherwise by mma.sync. A tile is
// stored as panels of 64 columns, swizzled as Hopper's copy engine would leave them. A team of four
// warps has 64 rows of the results. A thread holds pairs of columns, 8 apart, in two rows.

constexpr int TEAM_PANEL = 64 * 128;

/// Copies `Rows` rows of one head from `first` on, with zeros beyond `Limit` rows and `Used`
/// columns.
template <int Rows, Index Limit, Index Used, class X>
DEVICE void loadTile(u32 to, const X &x, Index batch, Index head, Index first) {
  const int chunk = threadIdx.x % 8;
  UNROLL for (int panel = 0; panel * 64 < Used; ++panel) {
    UNROLL for (int top = 0; top < Rows; top += THREADS / 8) {
      const int row = top + threadIdx.x / 8, column = panel * 64 + chunk * 8;
      const bool inside =
          (Limit % Rows == 0 || first + row < Limit) && (Used % 64 == 0 || column < Used);
      const Index at = x.row(batch, first + row, head) + x.step(column);
      copyChunk(to + panel * Rows * 128 + chunkAt(threadIdx.x / 8, chunk) + top * 128,
                x.data + (inside ? at : 0), inside);
    }
  }
}

template <int Pending> DEVICE void awaitTiles() {
#if WGMMA
  asm volatile("cp.async.wait_group %0;\nfence.proxy.async.shared::cta;" ::"n"(Pending) : "memory");
  __syncthreads();
#else
  awaitCopies<Pending>();
#endif
}

/// Starts scores = own * streamed', over `Depth` columns. `own` is the team's part of a tile whose
/// panels are `pitch` apart, and `streamed` has 64 rows.
template <Index Depth>
DEVICE void startScores(f32 (&scores)[8][4], u32 own, int pitch, u32 streamed) {
#if WGMMA
  beginMultiplies();
  UNROLL for (int d = 0; d < (Depth + 15) / 16; ++d) {
    multiply(scores[0], matrixAt(own) + d / 4 * (pitch / 16) + d % 4 * 2,
             matrixAt(streamed) + d / 4 * (TEAM_PANEL / 16) + d % 4 * 2, d > 0);
  }
  commitMultiplies();
#else
  const int lane = threadIdx.x % 32, top = threadIdx.x / 32 % 4 * 16;
  UNROLL for (int i = 0; i < 32; ++i) { scores[i / 4][i % 4] = 0; }
  UNROLL for (int d = 0; d < (Depth + 15) / 16; ++d) {
    u32 left[4], right[4];
    loadMatrices(left, own + d / 4 * pitch + chunkAt(top + lane % 16, d % 4 * 2 + lane / 16));
    UNROLL for (int j = 0; j < 4; ++j) {
      loadMatrices(right, streamed + d / 4 * TEAM_PANEL +
                              chunkAt(j * 16 + lane / 16 * 8 + lane % 8, d % 4 * 2 + lane / 8 % 2));
      multiply(scores[2 * j], left, right[0], right[1]);
      multiply(scores[2 * j + 1], left, right[2], right[3]);
    }
  }
#endif
}

/// Starts sums += weights * streamed. The weights are 64 columns of scores, narrowed in pairs.
template <int Groups>
DEVICE void startSums(f32 (&sums)[Groups][4], u32 (&weights)[16], u32 streamed) {
#if WGMMA
  UNROLL for (int i = 0; i < 16; ++i) { asm volatile("" : "+r"(weights[i])); }
  pin(sums);
  beginMultiplies();
  UNROLL for (int k = 0; k < 4; ++k) {
    UNROLL for (int panel = 0; panel < Groups / 8; ++panel) {
      multiplyHeld(sums[8 * panel], weights + 4 * k,
                   matrixAt(streamed) + panel * (TEAM_PANEL / 16) + k * 128);
    }
  }
  commitMultiplies();
#else
  const int lane = threadIdx.x % 32;
  UNROLL for (int k = 0; k < 4; ++k) {
    const u32 left[4] = {weights[4 * k], weights[4 * k + 1], weights[4 * k + 2],
                         weights[4 * k + 3]};
    UNROLL for (int j = 0; j < Groups / 2; ++j) {
      u32 right[4];
      loadMatrices<true>(right, streamed + j / 4 * TEAM_PANEL +
                                    chunkAt(k * 16 + lane % 16, j % 4 * 2 + lane / 16));
      multiply(sums[2 * j], left, right[0], right[1]);
      multiply(sums[2 * j + 1], left, right[2], right[3]);
    }
  }
#endif
}

/// Waits for all but the last `Pending` products that were started, among them that into `sums`.
template <int Pending, int Groups> DEVICE void awaitProduct(f32 (&sums)[Groups][4]) {
#if WGMMA
  awaitMultiplies<Pending>();
  pin(sums);
#endif
}
