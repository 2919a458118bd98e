// Attention of any type through any views: a warp for each query and part, with a running softmax.
// In a step, a lane scores one key of 32, and then sums every 32nd column of the result.

constexpr int HELD = (COLUMNS + 31) / 32;

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  const Index warp = Index(blockIdx.x) * (THREADS / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  const Index row = warp / PARTS, part = warp % PARTS;
  awaitInputs();
  if (row >= ROWS)
    return;
  const Index batch = row / HEADS / QUERIES, query = row / HEADS % QUERIES, head = row % HEADS;
  const Index group = head / (HEADS / GROUPS);
  Value sums[HELD] = {}, greatest = -infinity(), total = 0;
  // Without lengths, the front end should see the loops' bounds as constants.
  const Index length = HAS_LENGTHS ? lengthOf(a, batch) : KEYS, steps = stepsInPart(length, 32);
  const Index start = part * steps * 32, end = min(start + steps * 32, length);
  for (Index first = start; first < end; first += 32) {
    const Index key = first + lane;
    Value score = -infinity();
    if (key < length && !(SKIPS_FUTURE && isFuture(query, key, length))) {
      score = 0;
      for (Index d = 0; d < DEPTH; d += ALONG) {
        const auto q = read<ALONG>(a.q, a.q.row(batch, query, head), d);
        const auto k = read<ALONG>(a.k, a.k.row(batch, key, group), d);
        UNROLL for (int i = 0; i < ALONG; ++i) { score = multiplyAdd(q[i], k[i], score); }
      }
      Adjustments<1> adjustments;
      adjustments.load(a, batch, head, query, key);
      score = adjustments.score(score, 0, query, key, length);
    }
    Value raised = max(greatest, score);
    UNROLL for (int mask = 16; mask > 0; mask /= 2) {
      raised = max(raised, shuffleXor(raised, mask));
    }
    const Value shift = raised == -infinity() ? 0 : raised;
    const Value weight = do_exp(score - shift), decay = do_exp(greatest - shift);
    greatest = raised;
    total *= decay;
    UNROLL for (int i = 0; i < HELD; ++i) { sums[i] *= guarded(decay); }
#pragma unroll 8
    for (Index j = 0; j < min(Index(32), length - first); ++j) {
      const Value its = __shfl_sync(~0u, weight, j);
      total += its;
      UNROLL for (int i = 0; i < HELD; ++i) {
        const Index column = min(i * 32 + lane, COLUMNS - 1);
        sums[i] = multiplyAdd(guarded(its), element(a.v, a.v.row(batch, first + j, group), column),
                              sums[i]);
      }
    }
  }
  UNROLL for (int i = 0; i < HELD; ++i) {
    const Index column = i * 32 + lane;
    if (column >= COLUMNS)
      break;
    if constexpr (PARTS > 1) {
      const Value values[1] = {sums[i]};
      keepPart(a, row, part, column, values, greatest, total);
    } else {
      const Value values[1] = {isZeroed(total) ? sums[i] * 0 : sums[i] / total};
      finish(a, row, column, values, fetch(a, row, column));
    }
  }
}
