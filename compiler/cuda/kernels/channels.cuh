// The moments of each channel of x [images, PIXELS, CHANNELS] in each chunk, as moments.cuh
// describes. ACROSS neighbouring threads share a pixel.

constexpr Index DOWN = THREADS / ACROSS, TILES = (CHANNELS + ACROSS * WIDTH - 1) / (ACROSS * WIDTH);

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  const Index slot = blockIdx.x / TILES, image = slot / CHUNKS, start = slot % CHUNKS * CHUNK;
  const Index channel = (blockIdx.x % TILES * ACROSS + threadIdx.x % ACROSS) * WIDTH;
  const Index first = start + threadIdx.x / ACROSS, end = min(start + CHUNK, PIXELS);
  Moments mine[WIDTH] = {};
  awaitInputs();
  if (channel < CHANNELS && first < end) {
    // One of the elements is near enough to their mean to take the sums from.
    const auto origin = read<WIDTH>(a.x, a.x.row(image, first), channel);
    Value sums[WIDTH] = {}, squares[WIDTH] = {};
#pragma unroll 4
    for (Index pixel = first; pixel < end; pixel += DOWN) {
      const auto x = read<WIDTH>(a.x, a.x.row(image, pixel), channel);
      UNROLL for (int i = 0; i < WIDTH; ++i) {
        const Value distance = x[i] - origin[i];
        sums[i] += distance;
        squares[i] = multiplyAdd(distance, distance, squares[i]);
      }
    }
    const Value count = (end - first + DOWN - 1) / DOWN, each = 1 / count;
    UNROLL for (int i = 0; i < WIDTH; ++i) {
      const Value mean = sums[i] * each;
      mine[i] = {count, origin[i] + mean, squares[i] - sums[i] * mean};
    }
  }
  mergeInBlock<ACROSS>(mine);
  if (threadIdx.x < ACROSS && channel < CHANNELS) {
    UNROLL for (int i = 0; i < WIDTH; ++i) {
      const Value pair[2] = {mine[i].mean, mine[i].squares};
      write(a.partials + 2 * (slot * CHANNELS + channel + i), pair);
    }
  }
}
