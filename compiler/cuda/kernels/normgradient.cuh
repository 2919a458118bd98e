// The gradient of a norm, which works out the row's statistics again. LANES threads share a row of
// x and of g, and hold it in registers if it is short enough. With SUMMED results, each of the
// BLOCKS takes row after row, and writes one part of each sum.

constexpr int ITEMS = (COLUMNS + LANES * WIDTH - 1) / (LANES * WIDTH), BLOCK_ROWS = THREADS / LANES;
constexpr int HELD = ITEMS * WIDTH <= 32 ? ITEMS : 1;
constexpr bool HOLDS_ROW = HELD == ITEMS;
constexpr Value SHARE = 1.0 / COLUMNS;

using Totals = f32[HELD][SUMMED > 0 ? SUMMED : 1][WIDTH];

DEVICE Index columnOf(int item) { return (Index(item) * LANES + threadIdx.x % LANES) * WIDTH; }
DEVICE bool isInside(int item) {
  return COLUMNS % (LANES * WIDTH) == 0 || columnOf(item) < COLUMNS;
}

DEVICE void runRow(const Args &a, Index wanted, Totals &totals) {
  const Index row = min(wanted, ROWS - 1);
  struct Item {
    Pack<decltype(Args::x)::Type, WIDTH> x, g;
    Extras extras;
  };
  const auto load = [&](int item) {
    const Index column = isInside(item) ? columnOf(item) : 0;
    return Item{read<WIDTH>(a.x, a.x.row(row), column), read<WIDTH>(a.g, a.g.row(row), column),
                fetch(a, row, column)};
  };
  Item held[HELD];
  if constexpr (HOLDS_ROW) {
    UNROLL for (int item = 0; item < HELD; ++item) { held[item] = load(item); }
  }
  // So few rows are in flight that the next one had better be on its way.
  if (const Index next = wanted + BLOCKS * BLOCK_ROWS; BLOCKS * BLOCK_ROWS < ROWS && next < ROWS)
    eachStream(a, [&](const auto &stream) {
      constexpr int STEP = 64 / sizeof(*stream.data);
      for (Index column = threadIdx.x % LANES * STEP; column < COLUMNS; column += LANES * STEP)
        prefetch(stream.data + (stream.row(next) + column));
    });
  const auto eachItem = [&](auto visit) {
#pragma unroll(HOLDS_ROW ? ITEMS : 2)
    for (int item = 0; item < ITEMS; ++item)
      if (isInside(item))
        visit(item, HOLDS_ROW ? held[item % HELD] : load(item));
  };
  const auto sumOf = [&](auto term) {
    Value sum = 0;
    eachItem([&](int, const Item &its) {
      UNROLL for (int i = 0; i < WIDTH; ++i) sum += term(its.x[i], its.g[i]);
    });
    return acrossRow(sum, [](Value p, Value q) { return p + q; });
  };

  Value mean = 0, drift = 0;
  if constexpr (CENTRED) {
    drift = sumOf([](Value, Value g) { return g; }) * SHARE;
    mean = sumOf([](Value x, Value) { return x; }) / COLUMNS;
  }
  const Value squares = sumOf([&](Value x, Value) { return (x - mean) * (x - mean); });
  const Value products = sumOf([&](Value x, Value g) { return (x - mean) * g; });
  const Value scale = do_rsqrt(squares * SHARE + Value(EPSILON));
  const Value slope = products * SHARE * scale * scale;

  if (wanted >= ROWS)
    return;
  eachItem([&](int item, const Item &its) {
    Value values[2 * WIDTH];
    UNROLL for (int i = 0; i < WIDTH; ++i) {
      values[i] = multiplyAdd(mean - its.x[i], slope, its.g[i] - drift) * scale;
      values[WIDTH + i] = (its.x[i] - mean) * scale;
    }
    finish(a, row, columnOf(item), values, its.extras, true, totals[item % HELD]);
  });
}

DEVICE void writeParts(const Args &a, const Totals &totals) {
  constexpr int PITCH = HELD * LANES * WIDTH;
  __shared__ __align__(16) f32 ofRow[BLOCK_ROWS][PITCH];
  UNROLL for (int sum = 0; sum < SUMMED; ++sum) {
    if (sum > 0)
      __syncthreads();
    UNROLL for (int item = 0; item < HELD; ++item) {
      write(ofRow[threadIdx.x / LANES] + columnOf(item), totals[item][sum]);
    }
    __syncthreads();
    for (int column = threadIdx.x; column < COLUMNS; column += THREADS) {
      f32 total = 0;
      UNROLL for (int row = 0; row < BLOCK_ROWS; ++row) { total += ofRow[row][column]; }
      partsOf(a, sum)[blockIdx.x * COLUMNS + column] = total;
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  Totals totals = {};
  Index top = Index(blockIdx.x) * BLOCK_ROWS;
  awaitInputs();
#pragma unroll 1
  do
    runRow(a, top + threadIdx.x / LANES, totals);
  while (BLOCKS * BLOCK_ROWS < ROWS && (top += BLOCKS * BLOCK_ROWS) < ROWS);
  if constexpr (SUMMED > 0)
    writeParts(a, totals);
}
