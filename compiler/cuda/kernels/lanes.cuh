// Combines the values of the LANES threads that share a row.

template <class Combine> DEVICE Value acrossRow(Value x, Combine combine) {
  UNROLL for (int mask = (LANES < 32 ? LANES : 32) / 2; mask > 0; mask /= 2) {
    x = combine(x, shuffleXor(x, mask));
  }
  if constexpr (LANES > 32) {
    // Each call has a type of its own, and so an array of its own.
    __shared__ Value ofWarp[THREADS / 32];
    if (threadIdx.x % 32 == 0)
      ofWarp[threadIdx.x / 32] = x;
    __syncthreads();
    const Value *mine = ofWarp + threadIdx.x / LANES * (LANES / 32);
    x = mine[0];
    UNROLL for (int warp = 1; warp < LANES / 32; ++warp) { x = combine(x, mine[warp]); }
  }
  return x;
}
