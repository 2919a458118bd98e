// A thread for ITEMS packs of WIDTH elements of the result. `anchor` is defined above, and gives
// ANCHORS values for each element.
//
// If TURN_ROWS is above 1, the result is matrices of TURN_ROWS by TURN_COLUMNS that an operand
// holds transposed. A block then takes a patch of PATCH_ROWS rows, in which SIDE_BY_SIDE
// neighbouring threads write a whole sector, so that the sectors that it reads are used up too.

/// Where this thread's elements start, or a place beyond the end.
DEVICE Index firstElement() {
  if constexpr (TURN_ROWS == 1)
    return (Index(blockIdx.x) * (ITEMS * THREADS) + threadIdx.x) * WIDTH;
  constexpr Index PATCH = THREADS / PATCH_ROWS * WIDTH;
  constexpr Index DOWN = (TURN_ROWS + PATCH_ROWS - 1) / PATCH_ROWS;
  constexpr Index ACROSS = (TURN_COLUMNS + PATCH - 1) / PATCH;
  const Index run = threadIdx.x / SIDE_BY_SIDE,
              row = blockIdx.x % DOWN * PATCH_ROWS + run % PATCH_ROWS;
  const Index column = blockIdx.x / DOWN % ACROSS * PATCH +
                       (run / PATCH_ROWS * SIDE_BY_SIDE + threadIdx.x % SIDE_BY_SIDE) * WIDTH;
  return row < TURN_ROWS && column < TURN_COLUMNS
             ? (blockIdx.x / DOWN / ACROSS * TURN_ROWS + row) * TURN_COLUMNS + column
             : ROWS * COLUMNS;
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  const Index first = firstElement();
  awaitInputs();
  if (first >= ROWS * COLUMNS)
    return;
  Extras extras[ITEMS];
  Value values[ITEMS][ANCHORS * WIDTH] = {};
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    const Index own = first + item * THREADS * WIDTH;
    const Index at = item == 0 || ROWS * COLUMNS % (ITEMS * THREADS * WIDTH) == 0
                         ? own
                         : min(own, ROWS * COLUMNS - WIDTH);
    extras[item] = fetch(a, at / COLUMNS, at % COLUMNS);
    anchor(a, at / COLUMNS, at % COLUMNS, values[item]);
  }
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    if (const Index at = first + item * THREADS * WIDTH; at < ROWS * COLUMNS)
      finish(a, at / COLUMNS, at % COLUMNS, values[item], extras[item]);
  }
}
