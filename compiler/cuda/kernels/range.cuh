// The least and the greatest element of x, in one pass. With PARTS above 1, each block leaves those
// of its share in `ranges`. A launch of one block then reads those as its x, and runs the body.

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  constexpr int TOGETHER = 4;
  constexpr Index STRIDE = PARTS * THREADS * ALONG;
  f32 least = infinity(), greatest = -infinity();
  awaitInputs();
  for (Index first = (Index(blockIdx.x) * THREADS + threadIdx.x) * ALONG; first < LENGTH;
       first += TOGETHER * STRIDE) {
    // Beyond the end, an element that is read twice does no harm.
    Pack<View_x::Type, ALONG> packs[TOGETHER];
    UNROLL for (int j = 0; j < TOGETHER; ++j) {
      packs[j] =
          read<ALONG>(a.x, a.x.row(), first + j * STRIDE < LENGTH ? first + j * STRIDE : first);
    }
    UNROLL for (int i = 0; i < TOGETHER * ALONG; ++i) {
      least = do_min(least, packs[i / ALONG][i % ALONG]);
      greatest = do_max(greatest, packs[i / ALONG][i % ALONG]);
    }
  }
  const f32 range[2] = {acrossRow(least, [](f32 p, f32 q) { return do_min(p, q); }),
                        acrossRow(greatest, [](f32 p, f32 q) { return do_max(p, q); })};
  if (threadIdx.x == 0)
    finishRange(a, range);
}
