// Finishes an attention from its parts, which parts.cuh describes. A thread has WIDTH columns.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  const Index at = (Index(blockIdx.x) * THREADS + threadIdx.x) * WIDTH;
  const Index row = at / COLUMNS, column = at % COLUMNS;
  awaitInputs();
  if (row >= ROWS)
    return;
  const Extras extras = fetch(a, row, column);
  Pack<Value, 2> shares[PARTS];
  Pack<Value, WIDTH> sums[PARTS];
  Value greatest = -infinity();
  UNROLL for (Index part = 0; part < PARTS; ++part) {
    shares[part] = loadPack<2>(a.shares + 2 * (row * PARTS + part));
    sums[part] = loadPack<WIDTH>(a.sums + ((row * PARTS + part) * COLUMNS + column));
    greatest = max(greatest, shares[part][0]);
  }
  const Value shift = greatest == -infinity() ? 0 : greatest;
  Value total = 0, values[WIDTH] = {};
  UNROLL for (Index part = 0; part < PARTS; ++part) {
    const Value weight = do_exp(shares[part][0] - shift);
    total += weight * shares[part][1];
    UNROLL for (int i = 0; i < WIDTH; ++i) { values[i] += guarded(weight) * sums[part][i]; }
  }
  UNROLL for (int i = 0; i < WIDTH; ++i) {
    values[i] = isZeroed(total) ? values[i] * 0 : values[i] / total;
  }
  finish(a, row, column, values, extras);
}
