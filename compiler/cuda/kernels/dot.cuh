// A product with few rows, where reading the right operand is the whole cost: a warp for each of
// its rows, ALONG elements at a time.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  const Index line = Index(blockIdx.x) * (THREADS / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  const Index batch = min(line / N, BATCH - 1), n = line % N;
  if constexpr (RHS_IS_WEIGHT)
    for (Index k = lane * 32; k < K; k += 32 * 32)
      prefetch(a.w.data + Index(a.w.row(batch, n) + a.w.step(k)));
  awaitInputs();
  Index row;
  const bool inside = rhsRow(a, batch, n, row);
  const Index m = batch * M + min(lane, M - 1);
  const Extras extras = fetch(a, m, n);

  Value sums[M] = {};
#pragma unroll(M <= 2 ? 8 : 2)
  for (Index k = lane * ALONG; k < K; k += 32 * ALONG) {
    const auto w = read<ALONG>(a.w, row, k);
    UNROLL for (Index j = 0; j < M; ++j) {
      const auto x = read<ALONG>(a.x, a.x.row(batch, j), k);
      UNROLL for (int i = 0; i < ALONG; ++i) {
        sums[j] = multiplyAdd(lhsValue(x[i]), inside ? rhsValue(w[i]) : Value(0), sums[j]);
      }
    }
  }

  Value values[1] = {};
  UNROLL for (Index j = 0; j < M; ++j) {
    UNROLL for (int mask = 16; mask > 0; mask /= 2) {
      sums[j] = do_add(sums[j], shuffleXor(sums[j], mask));
    }
    values[0] = lane == j ? sums[j] : values[0];
  }
  if (lane < M && line < BATCH * N)
    finish(a, m, n, values, extras);
}
