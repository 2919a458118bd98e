// Stores a packed matrix as a dense one. A thread has WIDTH weights of one block.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  const Index at = (Index(blockIdx.x) * THREADS + threadIdx.x) * WIDTH;
  const Index row = at / COLUMNS, column = at % COLUMNS, block = column / BLOCK;
  awaitInputs();
  if (row >= ROWS)
    return;
  const auto bytes =
      read<WIDTH * BITS / 8>(a.codes, a.codes.row(row, block), column % BLOCK * BITS / 8);
  const u32 zero = element(a.zeros, a.zeros.row(row), block);
  const f32 scale = element(a.scales, a.scales.row(row), block);
  Value values[WIDTH];
  UNROLL for (int i = 0; i < WIDTH; ++i) { values[i] = weightOf<BITS>(bytes, i, zero, scale); }
  finish(a, row, column, values, fetch(a, row, column));
}
