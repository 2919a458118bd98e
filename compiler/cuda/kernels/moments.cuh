// What channels.cuh and groups.cuh share. An image's pixels are cut into chunks of CHUNK, and
// `partials` is [images, CHUNKS, CHANNELS] pairs of a mean and its squares.

constexpr Index CHUNKS = (PIXELS + CHUNK - 1) / CHUNK;

/// Of some elements. The squares are of their distances from the mean, so nothing cancels.
struct Moments {
  Value count, mean, squares;
};

DEVICE Moments merge(Moments p, Moments q) {
  const Value count = p.count + q.count, gap = q.mean - p.mean;
  const Value shift = gap * (q.count / max(count, Value(1)));
  return {count, p.mean + shift, p.squares + q.squares + gap * p.count * shift};
}

/// Merges the moments of threads that are a multiple of `Stride` apart into the first of them.
template <int Stride, int N> DEVICE void mergeInBlock(Moments (&mine)[N]) {
  __shared__ Value counts[THREADS], means[N][THREADS], squares[N][THREADS];
  UNROLL for (int half = THREADS / 2; half >= Stride; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) {
      counts[threadIdx.x] = mine[0].count;
      UNROLL for (int i = 0; i < N; ++i) {
        means[i][threadIdx.x] = mine[i].mean;
        squares[i][threadIdx.x] = mine[i].squares;
      }
    }
    __syncthreads();
    if (const int other = threadIdx.x + half; threadIdx.x < half) {
      UNROLL for (int i = 0; i < N; ++i) {
        mine[i] = merge(mine[i], {counts[other], means[i][other], squares[i][other]});
      }
    }
  }
}
