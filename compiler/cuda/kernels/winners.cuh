// Which tap has the first maximum of each window of a pool. A NaN beats every number.

DEVICE void anchor(const Args &a, Index pixel, Index channel, Value (&taps)[WIDTH]) {
  using Element = Wide<decltype(a.x)::Type>;
  Element best[WIDTH];
  constexpr int AT_ONCE = TAPS <= 25 ? TAPS : 7;
#pragma unroll AT_ONCE
  for (Index tap = 0; tap < TAPS; ++tap) {
    Index row;
    const bool inside = locate(a, pixel, tap, row);
    const auto pack = read<WIDTH>(a.x, inside ? row : decltype(a.x)::origin, channel);
    UNROLL for (int i = 0; i < WIDTH; ++i) {
      if (const Element x = inside ? pack[i] : -infinity(); tap == 0 || isBefore(best[i], x)) {
        best[i] = x;
        taps[i] = tap;
      }
    }
  }
}
