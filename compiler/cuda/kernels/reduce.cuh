// Reduce and ArgReduce of [ROWS, LENGTH, COLUMNS]. LANES threads share each WIDTH results. A
// `State` is a partial result; `identity`, `stateOf`, `merge` and `valueOf` are defined above.
//
// With one column, x is [ROWS, LENGTH]: neighbouring threads share a result, and each reads ALONG
// elements at once. Otherwise neighbouring threads have neighbouring results.

constexpr int RESULTS = THREADS / LANES;
constexpr int LANE_STRIDE = COLUMNS == 1 ? 1 : RESULTS;

/// Takes in an element that comes after all those in the state. A kind of state may have its own.
template <class S, class T> DEVICE S extend(S state, T x, Index at) {
  return merge(state, stateOf(x, at));
}

template <class X>
DEVICE void accumulate(const X &x, Index row, Index column, int lane, State (&states)[WIDTH]) {
#pragma unroll 4
  for (Index at = lane * ALONG; at < LENGTH; at += LANES * ALONG) {
    if constexpr (COLUMNS == 1) {
      const auto pack = read<ALONG>(x, x.row(row), at);
      UNROLL for (int i = 0; i < ALONG; ++i) { states[0] = extend(states[0], pack[i], at + i); }
    } else {
      const auto pack = read<WIDTH>(x, x.row(row, at), column);
      UNROLL for (int i = 0; i < WIDTH; ++i) { states[i] = extend(states[i], pack[i], at); }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  const int lane = threadIdx.x / LANE_STRIDE % LANES;
  const int result = COLUMNS == 1 ? threadIdx.x / LANES : threadIdx.x % RESULTS;
  const Index at = (Index(blockIdx.x) * RESULTS + result) * WIDTH;
  const Index row = at / COLUMNS, column = at % COLUMNS;
  State states[WIDTH];
  UNROLL for (int i = 0; i < WIDTH; ++i) { states[i] = identity(); }
  awaitInputs();
  if (row < ROWS)
    accumulate(a.x, row, column, lane, states);

  __shared__ State shared[WIDTH][THREADS];
  UNROLL for (int half = LANES / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) {
      UNROLL for (int i = 0; i < WIDTH; ++i) { shared[i][threadIdx.x] = states[i]; }
    }
    __syncthreads();
    if (lane < half) {
      UNROLL for (int i = 0; i < WIDTH; ++i) {
        states[i] = merge(states[i], shared[i][threadIdx.x + half * LANE_STRIDE]);
      }
    }
  }

  if (lane > 0 || row >= ROWS)
    return;
  Value values[WIDTH];
  UNROLL for (int i = 0; i < WIDTH; ++i) { values[i] = valueOf(states[i]); }
  finish(a, row, column, values, fetch(a, row, column));
}
