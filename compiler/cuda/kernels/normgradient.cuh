// The gradient of a norm, which works out the row's statistics again. LANES threads share a row of
// x and of g, and hold it in registers if it is short enough.

constexpr int ITEMS = (COLUMNS + LANES * WIDTH - 1) / (LANES * WIDTH);
constexpr int HELD = ITEMS * WIDTH <= 32 ? ITEMS : 1;
constexpr bool HOLDS_ROW = HELD == ITEMS;

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  const Index wanted = Index(blockIdx.x) * (THREADS / LANES) + threadIdx.x / LANES;
  const Index row = min(wanted, ROWS - 1), first = threadIdx.x % LANES * WIDTH;
  const auto columnOf = [&](int item) { return first + Index(item) * (LANES * WIDTH); };
  const auto isInside = [&](int item) {
    return COLUMNS % (LANES * WIDTH) == 0 || columnOf(item) < COLUMNS;
  };
  struct Item {
    Pack<decltype(Args::x)::Type, WIDTH> x, g;
    Extras extras;
  };
  const auto load = [&](int item) {
    const Index column = isInside(item) ? columnOf(item) : 0;
    return Item{read<WIDTH>(a.x, a.x.row(row), column), read<WIDTH>(a.g, a.g.row(row), column),
                fetch(a, row, column)};
  };
  awaitInputs();
  Item held[HELD];
  if constexpr (HOLDS_ROW) {
    UNROLL for (int item = 0; item < HELD; ++item) { held[item] = load(item); }
  }
  const auto eachItem = [&](auto visit) {
#pragma unroll(HOLDS_ROW ? ITEMS : 2)
    for (int item = 0; item < ITEMS; ++item)
      if (isInside(item))
        visit(item, HOLDS_ROW ? held[item % HELD] : load(item));
  };
  const auto meanOf = [&](auto term) {
    Value sum = 0;
    eachItem([&](int, const Item &its) {
      UNROLL for (int i = 0; i < WIDTH; ++i) sum += term(its.x[i], its.g[i]);
    });
    return acrossRow(sum, [](Value p, Value q) { return p + q; }) / COLUMNS;
  };

  Value mean = 0, drift = 0;
  if constexpr (CENTRED) {
    mean = meanOf([](Value x, Value) { return x; });
    drift = meanOf([](Value, Value g) { return g; });
  }
  const Value scale =
      do_rsqrt(meanOf([&](Value x, Value) { return (x - mean) * (x - mean); }) + Value(EPSILON));
  const Value slope = meanOf([&](Value x, Value g) { return (x - mean) * g; }) * scale * scale;

  if (wanted >= ROWS)
    return;
  eachItem([&](int item, const Item &its) {
    Value values[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; ++i) {
      values[i] = multiplyAdd(mean - its.x[i], slope, its.g[i] - drift) * scale;
    }
    finish(a, row, columnOf(item), values, its.extras);
  });
}
