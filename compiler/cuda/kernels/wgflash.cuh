// Attention on Hopper. scores.cuh explains the words. Each warpgroup has 64 queries, and one thread
// also has TMA fill a ring of STAGES steps. A tile is stored as panels of 64 columns.

constexpr int KEY_PANELS = (DEPTH + 63) / 64, VALUE_PANELS = PADDED_COLUMNS / 64;
constexpr int QUERY_PANEL = BLOCK_QUERIES * 128, PANEL = WARP_KEYS * 128;
constexpr int STAGE_BYTES = (KEY_PANELS + VALUE_PANELS) * PANEL;

/// The map of shared memory.
struct Shared {
  u32 base;

  DEVICE u32 keys(Index step) const {
    return base + KEY_PANELS * QUERY_PANEL + step % STAGES * STAGE_BYTES;
  }
  DEVICE u32 values(Index step) const { return keys(step) + KEY_PANELS * PANEL; }
  DEVICE u32 full(Index step) const { return base + BARRIERS + step % STAGES * 16; }
  DEVICE u32 empty(Index step) const { return full(step) + 8; }
};

/// The first step brings the queries too.
DEVICE void loadStep(const Shared &shared, const Assignment &work, Index step, const TensorMap &q,
                     const TensorMap &k, const TensorMap &v) {
  const u32 full = shared.full(step);
  const int group = work.head / (HEADS / GROUPS), key = step * WARP_KEYS;
  arriveExpecting(full, STAGE_BYTES + (step == 0 ? KEY_PANELS * QUERY_PANEL : 0));
  UNROLL for (int i = 0; i < KEY_PANELS; ++i) {
    if (step == 0)
      loadPanel(shared.base + i * QUERY_PANEL, q, full, 64 * i, work.head, work.firstQuery,
                work.batch);
    loadPanel(shared.keys(step) + i * PANEL, k, full, 64 * i, group, key, work.batch);
  }
  UNROLL for (int i = 0; i < VALUE_PANELS; ++i) {
    loadPanel(shared.values(step) + i * PANEL, v, full, 64 * i, group, key, work.batch);
  }
}

DEVICE void score(u32 queries, u32 keys, Running::Scores &scores) {
  beginMultiplies();
  UNROLL for (int d = 0; d < (DEPTH + 15) / 16; ++d) {
    multiply(scores[0][0], matrixAt(queries) + d / 4 * (QUERY_PANEL / 16) + d % 4 * 2,
             matrixAt(keys) + d / 4 * (PANEL / 16) + d % 4 * 2, d > 0);
  }
  commitMultiplies();
  awaitMultiplies<0>();
  pin(scores[0]);
}

DEVICE void addValues(Running &running, const Running::Scores &weights, u32 values) {
  u32 packed[WARP_KEYS / 4];
  UNROLL for (int i = 0; i < WARP_KEYS / 4; ++i) {
    packed[i] = narrowPair<Element>(weights[0][i / 2][i % 2 * 2], weights[0][i / 2][i % 2 * 2 + 1]);
    asm volatile("" : "+r"(packed[i]));
  }
  pin(running.sums[0]);
  beginMultiplies();
  UNROLL for (int k = 0; k < WARP_KEYS / 16; ++k) {
    UNROLL for (int i = 0; i < VALUE_PANELS; ++i) {
      multiplyHeld(running.sums[0][8 * i], packed + 4 * k,
                   matrixAt(values) + i * (PANEL / 16) + k * 128);
    }
  }
  commitMultiplies();
  awaitMultiplies<0>();
  pin(running.sums[0]);
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENTS)
    KERNEL(const Args a, const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
           const __grid_constant__ TensorMap v) {
  extern __shared__ __align__(1024) u8 memory[];
  const Shared shared{u32(__cvta_generic_to_shared(memory))};
  const Assignment work;
  // The shuffle tells the compiler that a warp's threads agree.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const Index top = work.firstQuery + warp / 4 * 64, query = work.firstQuery + warp * 16;
  if (threadIdx.x == 0) {
    prefetchMap(q);
    prefetchMap(k);
    prefetchMap(v);
    UNROLL for (int stage = 0; stage < STAGES; ++stage) {
      initBarrier(shared.full(stage), 1);
      initBarrier(shared.empty(stage), QUERY_WARPS);
    }
    publishBarriers();
  }
  __syncthreads();

  Running running = {};
  running.restart();
  awaitInputs();
  const Index length = lengthOf(a, work.batch);
  const auto hasStep = [&](Index step) {
    return isSeen(step * WARP_KEYS, work.firstQuery + BLOCK_QUERIES, length);
  };
  if (warp == 0 && isElected()) {
    UNROLL for (Index step = 0; step < STAGES; ++step) {
      if (hasStep(step))
        loadStep(shared, work, step, q, k, v);
    }
  }
  __syncwarp();

#pragma unroll 1
  for (Index step = 0; hasStep(step); ++step) {
    const Index key = step * WARP_KEYS;
    StepAdjustments adjustments;
    loadAdjustments(a, work.batch, work.head, query, key, adjustments);
    await(shared.full(step), step / STAGES % 2);
    if (top < QUERIES && isSeen(key, top + 64, length)) {
      Running::Scores scores;
      score(shared.base + warp / 4 * 64 * 128, shared.keys(step), scores);
      adjust(scores, adjustments, query, key, length);
      running.weigh(scores);
      addValues(running, scores, shared.values(step));
    }
    if constexpr (KEYS <= WARP_KEYS)
      break;
    // Refilling the stage before this one leaves the warpgroups free to drift apart.
    if constexpr (KEYS > STAGES * WARP_KEYS) {
      if (threadIdx.x % 32 == 0)
        arrive(shared.empty(step));
      if (warp == 0 && step > 0 && hasStep(step - 1 + STAGES) && isElected()) {
        await(shared.empty(step - 1), (step - 1) / STAGES % 2);
        loadStep(shared, work, step - 1 + STAGES, q, k, v);
      }
      __syncwarp();
    }
  }
  __syncthreads();
  finishBlock(a, running, memory, work);
}
