// The plainest attention: a warp for each query and part, as plainquery.cuh describes.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  const Index warp = Index(blockIdx.x) * (THREADS / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  const Index row = warp / PARTS, part = warp % PARTS;
  awaitInputs();
  if (row >= ROWS)
    return;
  PlainQuery query(row / HEADS / QUERIES, row / HEADS % QUERIES, row % HEADS);
  // Without lengths, the front end should see the loops' bounds as constants.
  const Index length = HAS_LENGTHS ? lengthOf(a, query.batch) : KEYS;
  const Index keys = stepsInPart(length, 32) * 32;
  query.attend(a, part * keys, min(part * keys + keys, length), length);
  UNROLL for (int i = 0; i < PlainQuery::HELD; ++i) {
    const Index column = i * 32 + lane;
    if (column >= COLUMNS)
      break;
    const Value sum = query.sums[i];
    if constexpr (PARTS > 1) {
      const Value values[1] = {sum};
      keepPart(a, row, part, column, values, query.greatest, query.total);
    } else {
      const Value values[1] = {isZeroed(query.total) ? sum * 0 : sum / query.total};
      finish(a, row, column, values, fetch(a, row, column));
    }
  }
}
