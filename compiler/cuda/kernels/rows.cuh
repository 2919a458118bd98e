// Softmax and the norms. LANES threads share a row, and hold it in registers if it is short enough.

constexpr int ITEMS = (COLUMNS + LANES * WIDTH - 1) / (LANES * WIDTH);
constexpr int HELD = ITEMS * WIDTH <= 64 ? ITEMS : 1;
constexpr bool HOLDS_ROW = HELD == ITEMS;
constexpr bool FETCHES_FIRST = HOLDS_ROW && ITEMS * sizeof(Extras) <= 256;

DEVICE Value exponential(Value x) {
  if constexpr (isHalf<decltype(Args::x)::Type>)
    return fastExp2(x * LOG2_E);
  else
    return do_exp(x);
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  const Index wanted = Index(blockIdx.x) * (THREADS / LANES) + threadIdx.x / LANES;
  const Index row = min(wanted, ROWS - 1), first = threadIdx.x % LANES * WIDTH;
  const auto columnOf = [&](int item) { return first + Index(item) * (LANES * WIDTH); };
  const auto isInside = [&](int item) {
    return COLUMNS % (LANES * WIDTH) == 0 || columnOf(item) < COLUMNS;
  };
  const auto clamped = [&](int item) { return isInside(item) ? columnOf(item) : 0; };

  if constexpr (STARTS_NEXT_AT_ONCE)
    startNext();
  if constexpr (!EXTRAS_ARE_WEIGHTS)
    awaitInputs();
  Extras extras[HELD];
  if constexpr (FETCHES_FIRST) {
    UNROLL for (int item = 0; item < HELD; ++item) { extras[item] = fetch(a, row, clamped(item)); }
  }
  if constexpr (EXTRAS_ARE_WEIGHTS)
    awaitInputs();

  const auto load = [&](int item) { return read<WIDTH>(a.x, a.x.row(row), clamped(item)); };
  decltype(load(0)) held[HELD];
  if constexpr (HOLDS_ROW) {
    UNROLL for (int item = 0; item < HELD; ++item) { held[item] = load(item); }
  }
  const auto eachPack = [&](auto visit) {
#pragma unroll(HOLDS_ROW ? ITEMS : 4)
    for (int item = 0; item < ITEMS; ++item)
      if (isInside(item))
        visit(item, HOLDS_ROW ? held[item % HELD] : load(item));
  };
  const auto sumOf = [&](auto term) {
    Value sum = 0;
    eachPack([&](int, auto x) { UNROLL for (int i = 0; i < WIDTH; ++i) sum += term(x[i]); });
    return acrossRow(sum, [](Value p, Value q) { return p + q; });
  };

  Value shift = 0, scale;
  if constexpr (SOFTMAX) {
    shift = -infinity();
    eachPack([&](int, auto x) { UNROLL for (int i = 0; i < WIDTH; ++i) shift = max(shift, x[i]); });
    shift = acrossRow(shift, [](Value p, Value q) { return max(p, q); });
    scale = 1 / sumOf([&](Value x) { return exponential(x - shift); });
  } else {
    if constexpr (CENTRED)
      shift = sumOf([](Value x) { return x; }) / COLUMNS;
    const Value squares = sumOf([&](Value x) { return (x - shift) * (x - shift); });
    scale = do_rsqrt(squares * Value(1.0 / COLUMNS) + Value(EPSILON));
  }

  if (wanted >= ROWS)
    return;
  eachPack([&](int item, auto x) {
    Value values[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; ++i) {
      values[i] = (SOFTMAX ? exponential(x[i] - shift) : x[i] - shift) * scale;
    }
    const Index column = columnOf(item);
    finish(a, row, column, values, FETCHES_FIRST ? extras[item % HELD] : fetch(a, row, column));
  });
}
