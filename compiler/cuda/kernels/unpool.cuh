// The gradient of a pool. A pixel lies in at most SLOTS windows, which `windowOf` finds. It takes
// the cotangent of each, or under a maximum, of each whose winner it is.

template <class A>
DEVICE void anchor(const A &a, Index pixel, Index channel, Value (&values)[WIDTH]) {
  constexpr int AT_ONCE = SLOTS <= 9 ? SLOTS : 4;
#pragma unroll AT_ONCE
  for (Index slot = 0; slot < SLOTS; ++slot) {
    Index window, tap;
    if (!windowOf(pixel, slot, window, tap))
      continue;
    const auto g = read<WIDTH>(a.g, a.g.row(window), channel);
    if constexpr (HAS_WINNERS) {
      const auto winners = read<WIDTH>(a.winners, a.winners.row(window), channel);
      UNROLL for (int i = 0; i < WIDTH; ++i) { values[i] += winners[i] == tap ? g[i] : 0; }
    } else {
      UNROLL for (int i = 0; i < WIDTH; ++i) { values[i] += g[i]; }
    }
  }
}
