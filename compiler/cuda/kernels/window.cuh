// Pooling, and convolution with one input channel in each group. `locate` finds the row of x that a
// tap reads for a pixel, and `include` adds one element to a result. With two ANCHORS, the
// second is the tap that has the first maximum. A NaN beats every number.

DEVICE void anchor(const Args &a, Index pixel, Index channel, Value (&values)[ANCHORS * WIDTH]) {
  UNROLL for (int i = 0; i < WIDTH; ++i) { values[i] = identity(); }
  constexpr int AT_ONCE = TAPS <= 25 ? TAPS : 7;
#pragma unroll AT_ONCE
  for (Index tap = 0; tap < TAPS; ++tap) {
    Index row;
    const bool inside = locate(a, pixel, tap, row);
    // Reading in any case lets the loads of all taps be in flight together.
    const auto x = read<WIDTH>(a.x, inside ? row : decltype(a.x)::origin, channel);
    const auto weights = weightsOf(a, tap, channel);
    UNROLL for (int i = 0; i < WIDTH; ++i) {
      const Value element = inside ? x[i] : identity();
      if (ANCHORS > 1 && isBefore(values[i], element))
        values[(ANCHORS - 1) * WIDTH + i] = tap;
      values[i] = include(values[i], element, weights, i);
    }
  }
}
