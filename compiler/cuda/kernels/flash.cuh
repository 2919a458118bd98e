// Attention on mma.sync, for sm_75 and later. scores.cuh explains the words.

constexpr int PADDED_DEPTH = (DEPTH + 15) / 16 * 16;
// With rows an odd number of chunks apart, ldmatrix meets no bank conflict.
constexpr int KEY_PITCH = PADDED_DEPTH * 2 + 16, VALUE_PITCH = PADDED_COLUMNS * 2 + 16;
constexpr int STAGE_BYTES = STEP_KEYS * (KEY_PITCH + VALUE_PITCH);

/// Copies `Count` rows from `first` on, with zeros beyond `limit` rows and `Used` elements. If
/// `Whole`, they are known to end before the limit.
template <int Count, int Pitch, bool Whole, Index Used, class X>
DEVICE void loadRows(u32 to, const X &x, Index batch, Index head, Index first, Index limit) {
  constexpr int CHUNKS = Pitch / 16 - 1;
  UNROLL for (int base = 0; base < Count * CHUNKS; base += THREADS) {
    const u32 row = (base + threadIdx.x) / CHUNKS, chunk = (base + threadIdx.x) % CHUNKS;
    const bool inside = (Whole || first + row < limit) && chunk * 8 < Used;
    const Index at = x.row(batch, first + row, head) + x.step(chunk * 8);
    if (Count * CHUNKS % THREADS == 0 || row < Count)
      copyChunk(to + row * Pitch + chunk * 16, x.data + (inside ? at : 0), inside);
  }
}

DEVICE void addValues(Running &running, const Running::Scores &weights, u32 values) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int k = 0; k < WARP_KEYS / 16; ++k) {
    u32 packed[SLABS][4], v[4];
    UNROLL for (int i = 0; i < 4 * SLABS; ++i) {
      const f32 *pair = weights[i / 4][2 * k + i / 2 % 2] + i % 2 * 2;
      packed[i / 4][i % 4] = narrowPair<Element>(pair[0], pair[1]);
    }
    UNROLL for (int j = 0; j < PADDED_COLUMNS / 16; ++j) {
      loadMatrices<true>(v, values + (k * 16 + lane % 16) * VALUE_PITCH + j * 32 + lane / 16 * 16);
      UNROLL for (int slab = 0; slab < SLABS; ++slab) {
        multiply(running.sums[slab][2 * j], packed[slab], v[0], v[1]);
        multiply(running.sums[slab][2 * j + 1], packed[slab], v[2], v[3]);
      }
    }
  }
}

using Queries = u32[SLABS][PADDED_DEPTH / 16][4];

DEVICE void score(const Queries &q, u32 keys, Running::Scores &scores) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int d = 0; d < PADDED_DEPTH / 16; ++d) {
    UNROLL for (int j = 0; j < WARP_KEYS / 16; ++j) {
      u32 k[4];
      loadMatrices(k, keys + (j * 16 + lane / 16 * 8 + lane % 8) * KEY_PITCH + d * 32 +
                          lane / 8 % 2 * 16);
      UNROLL for (int slab = 0; slab < SLABS; ++slab) {
        multiply(scores[slab][2 * j], q[slab][d], k[0], k[1]);
        multiply(scores[slab][2 * j + 1], q[slab][d], k[2], k[3]);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  extern __shared__ __align__(1024) u8 memory[];
  const u32 queries = sharedAddress(memory), stages = queries + BLOCK_QUERIES * KEY_PITCH;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const Assignment work;
  const Index batch = work.batch, head = work.head, firstQuery = work.firstQuery;
  const Index top = warp % QUERY_WARPS * SLABS * 16, query = firstQuery + top;
  const Index side = warp / QUERY_WARPS * WARP_KEYS;
  Running running = {};
  UNROLL for (int r = 0; r < 2 * SLABS; ++r) { running.greatest[r] = -infinity(); }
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
    awaitCopies<STAGES - 1>();
    if (step == 0) {
      UNROLL for (int i = 0; i < SLABS * PADDED_DEPTH / 16; ++i) {
        const int slab = i % SLABS, d = i / SLABS;
        loadMatrices(q[slab][d],
                     queries + (top + slab * 16 + lane % 16) * KEY_PITCH + d * 32 + lane / 16 * 16);
      }
    }
    const u32 stage = stages + step % STAGES * STAGE_BYTES;
    if (query < QUERIES && isSeen(key, query + 16 * SLABS, length)) {
      Running::Scores scores = {};
      score(q, stage + side * KEY_PITCH, scores);
      adjust(scores, adjustments, query, key, length);
      running.weigh(scores);
      addValues(running, scores, stage + STEP_KEYS * KEY_PITCH + side * VALUE_PITCH);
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
  awaitCopies<0>();
  finishBlock(a, running, memory, work);
}
