// A product of any type through any views, with no tensor core. 16 x 16 threads each hold a square
// of the tile. The next slice of K is read into registers while this one is multiplied.

constexpr int THREADS = 256, SIDE = TILE_M / 16, STEP = 16, LOADS = TILE_M * STEP / THREADS;

/// Which row and which k of a slice a thread loads, so that neighbours read neighbours.
template <bool AlongK> DEVICE void loadSlot(int load, int &row, int &k) {
  const int at = load * THREADS + threadIdx.x;
  row = AlongK ? at / STEP : at % TILE_M;
  k = AlongK ? at % STEP : at / TILE_M;
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  __shared__ __align__(16) Value left[STEP][TILE_M + 4], right[STEP][TILE_N + 4];
  const Tile tile(blockIdx.x);
  const int top = threadIdx.x / 16 * SIDE, side = threadIdx.x % 16 * SIDE;
  Value sums[SIDE][SIDE] = {}, nextLeft[LOADS], nextRight[LOADS];
  const Index batch = tile.batch % (BATCH / PARTS), start = tile.firstK();
  const Index end = PARTS == 1 ? K : min(start + K, WHOLE_K);
  const auto load = [&](Index first) {
    UNROLL for (int i = 0; i < LOADS; ++i) {
      int row, k;
      Index at;
      loadSlot<LHS_ALONG_K>(i, row, k);
      bool inside = lhsAt(a, batch, tile.m + row, first + k, at);
      inside = inside && tile.m + row < M && first + k < end;
      nextLeft[i] = inside ? lhsValue(widen(a.x.data[at])) : Value(0);
      loadSlot<RHS_ALONG_K>(i, row, k);
      inside = tile.n + row < N && first + k < end;
      nextRight[i] = inside ? rhsAt(a, batch, tile.n + row, first + k) : Value(0);
    }
  };

  awaitInputs();
  load(start);
  for (Index first = start; first < end; first += STEP) {
    UNROLL for (int i = 0; i < LOADS; ++i) {
      int row, k;
      loadSlot<LHS_ALONG_K>(i, row, k);
      left[k][row] = nextLeft[i];
      loadSlot<RHS_ALONG_K>(i, row, k);
      right[k][row] = nextRight[i];
    }
    __syncthreads();
    load(first + STEP);
    UNROLL for (int k = 0; k < STEP; ++k) {
      const auto x = loadPack<SIDE>(&left[k][top]), w = loadPack<SIDE>(&right[k][side]);
      UNROLL for (int i = 0; i < SIDE * SIDE; ++i) {
        sums[i / SIDE][i % SIDE] = multiplyAdd(x[i / SIDE], w[i % SIDE], sums[i / SIDE][i % SIDE]);
      }
    }
    __syncthreads();
  }

  UNROLL for (int at = 0; at < SIDE * SIDE; at += WIDTH) {
    const int row = top + at / SIDE, column = side + at % SIDE;
    Value values[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; ++i) { values[i] = sums[at / SIDE][at % SIDE + i]; }
    tile.finishAt(a, row, column, values, tile.fetchAt(a, row, column));
  }
}
