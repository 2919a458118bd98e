// The same pointwise work on COUNT sets of tensors. Each of the MEMBERS has a run of blocks, and a
// thread ITEMS packs of WIDTH elements.

struct AllArgs {
  Args of[COUNT];
};

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const __grid_constant__ AllArgs all) {
  int member = 0;
  UNROLL for (int step = 256; step > 0; step /= 2) {
    if (step < COUNT && member + step < COUNT && MEMBERS[member + step].firstBlock <= blockIdx.x)
      member += step;
  }
  const Args a = all.of[member];
  const Index size = MEMBERS[member].size;
  const Index first =
      ((blockIdx.x - MEMBERS[member].firstBlock) * (ITEMS * THREADS) + threadIdx.x) * WIDTH;
  awaitInputs();
  if (first >= size)
    return;
  Extras extras[ITEMS];
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    const Index at = first + item * THREADS * WIDTH;
    extras[item] = fetch(a, 0, at < size ? at : first);
  }
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    if (const Index at = first + item * THREADS * WIDTH; at < size)
      finish(a, 0, at, {}, extras[item]);
  }
}
