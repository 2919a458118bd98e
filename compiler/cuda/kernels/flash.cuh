// Attention on mma.sync, for sm_75 and later. scores.cuh explains the words, and flashhalves.cuh or
// flashlimbs.cuh has the products.

constexpr int CHUNK = 16 / sizeof(Element);
constexpr int STAGE_BYTES = STEP_KEYS * (KEY_PITCH + VALUE_PITCH);
/// With one step, the scores are worked out while the values arrive.
constexpr bool VALUES_LAG = PART_STEPS == 1;

/// Copies `Count` rows from `first` on, with zeros beyond `limit` rows and `Used` elements. If
/// `Whole`, they are known to end before the limit.
template <int Count, int Pitch, bool Whole, Index Used, class X>
DEVICE void loadRows(u32 to, const X &x, Index batch, Index head, Index first, Index limit) {
  constexpr int CHUNKS = Pitch / 16 - 1;
  UNROLL for (int base = 0; base < Count * CHUNKS; base += THREADS) {
    const u32 row = (base + threadIdx.x) / CHUNKS, chunk = (base + threadIdx.x) % CHUNKS;
    const bool inside = (Whole || first + row < limit) && chunk * CHUNK < Used;
    const Index at = x.row(batch, first + row, head) + x.step(chunk * CHUNK);
    if (Count * CHUNKS % THREADS == 0 || row < Count)
      copyChunk(to + row * Pitch + chunk * 16, x.data + (inside ? at : 0), inside);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENTS) KERNEL(const Args a) {
  extern __shared__ __align__(1024) u8 memory[];
  const u32 queries = sharedAddress(memory), stages = queries + BLOCK_QUERIES * KEY_PITCH;
  const int warp = threadIdx.x / 32;
  const Assignment work;
  const Index batch = work.batch, head = work.head, firstQuery = work.firstQuery;
  const Index top = warp % QUERY_WARPS * SLABS * 16, query = firstQuery + top;
  const Index side = warp / QUERY_WARPS * WARP_KEYS;
  Running running = {};
  running.restart();
  awaitInputs();

  const Index length = lengthOf(a, batch), steps = stepsInPart(length, STEP_KEYS);
  const auto firstKey = [&](Index step) { return (work.part * steps + step) * STEP_KEYS; };
  const auto hasStep = [&](Index step) {
    return (PARTS == 1 || step < steps) &&
           isSeen(firstKey(step), firstQuery + BLOCK_QUERIES, length);
  };
  const auto loadStep = [&](Index step) {
    const u32 stage = stages + step % STAGES * STAGE_BYTES;
    const Index group = head / (HEADS / GROUPS), first = firstKey(step);
    if (hasStep(step)) {
      constexpr bool WHOLE = !HAS_LENGTHS && KEYS % STEP_KEYS == 0;
      loadRows<STEP_KEYS, KEY_PITCH, WHOLE, DEPTH>(stage, a.k, batch, group, first, length);
      if constexpr (VALUES_LAG)
        commitCopies();
      loadRows<STEP_KEYS, VALUE_PITCH, WHOLE, COLUMNS>(stage + STEP_KEYS * KEY_PITCH, a.v, batch,
                                                       group, first, length);
    }
    commitCopies();
  };

  loadRows<BLOCK_QUERIES, KEY_PITCH, QUERIES % BLOCK_QUERIES == 0, DEPTH>(queries, a.q, batch, head,
                                                                          firstQuery, QUERIES);
  UNROLL for (int step = 0; step < STAGES; ++step) { loadStep(step); }

  Queries q;
#pragma unroll 1
  for (Index step = 0; hasStep(step); ++step) {
    const Index key = firstKey(step) + side;
    StepAdjustments adjustments;
    loadAdjustments(a, batch, head, query, key, adjustments);
    awaitCopies<VALUES_LAG ? 1 : STAGES - 1>();
    if (step == 0)
      q.open(queries + top * KEY_PITCH);
    const u32 stage = stages + step % STAGES * STAGE_BYTES;
    const bool isNeeded = query < QUERIES && isSeen(key, query + 16 * SLABS, length);
    Running::Scores scores = {};
    if (isNeeded) {
      score(q, stage + side * KEY_PITCH, scores);
      adjust(scores, adjustments, query, key, length);
      running.weigh(scores);
    }
    if constexpr (VALUES_LAG)
      awaitCopies<0>();
    if (isNeeded) {
      addValues(running, scores,
                memory + (stage - queries) + STEP_KEYS * KEY_PITCH + side * VALUE_PITCH);
    }
    if constexpr (PART_STEPS == 1)
      break;
    if constexpr (PART_STEPS > STAGES) {
      __syncthreads();
      loadStep(step + STAGES);
    } else {
      commitCopies();
    }
  }
  redoUnlessFinite(a, running, work, query, length, [&](auto attend) {
    for (Index step = 0; hasStep(step); ++step)
      attend(firstKey(step) + side);
  });
  awaitCopies<0>();
  finishBlock(a, running, memory, work);
}
