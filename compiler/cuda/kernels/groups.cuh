// A block merges the moments of one group, which moments.cuh describes. `factors` is
// [2, IMAGES, CHANNELS]: the mean of each channel's group, and the scale that normalises it.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  const Index first = Index(blockIdx.x) * GROUP_SIZE, image = first / CHANNELS;
  Moments mine[1] = {};
  awaitInputs();
#pragma unroll 4
  for (Index i = threadIdx.x; i < CHUNKS * GROUP_SIZE; i += THREADS) {
    const Index chunk = i / GROUP_SIZE, channel = first % CHANNELS + i % GROUP_SIZE;
    const auto pair = loadPack<2>(a.partials + 2 * ((image * CHUNKS + chunk) * CHANNELS + channel));
    mine[0] = merge(mine[0], {Value(min(PIXELS - chunk * CHUNK, CHUNK)), pair[0], pair[1]});
  }
  mergeInBlock<1>(mine);

  __shared__ Moments whole;
  if (threadIdx.x == 0)
    whole = mine[0];
  __syncthreads();
  for (Index i = threadIdx.x; i < GROUP_SIZE; i += THREADS) {
    a.factors[first + i] = whole.mean;
    a.factors[IMAGES * CHANNELS + first + i] =
        do_rsqrt(whole.squares / whole.count + Value(EPSILON));
  }
}
