// Long attention on Hopper, after FlashAttention-3. scores.cuh explains the words.
//
// A block stays for job after job, each a block of queries of one head. One thread has TMA fill a
// ring of keys, a ring of values and two buffers of queries. Each team, a warpgroup, has 64 of the
// queries. In its turn on the tensor cores, it starts this step's scores and the last step's sum of
// values. It then works out the softmax while that sum and the other teams' products run. A job's
// last sum shares a turn with the next job's first scores, so the tensor cores never drain.
//
// If it COMPUTES_QUERIES, as when they are rotated, the producer's idle warps do so as they fill
// the buffers. Tiles are stored as panels of 64 columns.

constexpr int TEAMS = QUERY_WARPS / 4, QUERY_WRITERS = 3;
constexpr int KEY_PANELS = (DEPTH + 63) / 64, VALUE_PANELS = PADDED_COLUMNS / 64;
constexpr int QUERY_PANEL = BLOCK_QUERIES * 128, PANEL = WARP_KEYS * 128;
constexpr Index ALL_HEADS = ROWS / QUERIES, PAIRS = (QUERY_BLOCKS + 1) / 2;

/// `Count` buffers in shared memory. The n-th tile that a block loads goes to buffer n % Count.
template <int Count, int Bytes> struct Buffers {
  static constexpr int BYTES = Count * Bytes, BARRIER_BYTES = 16 * Count;
  u32 first, barriers;

  DEVICE u32 at(u32 n) const { return first + n % Count * Bytes; }
  DEVICE u32 full(u32 n) const { return barriers + n % Count * 16; }
  DEVICE void open(int writers) const {
    UNROLL for (int n = 0; n < Count; ++n) {
      initBarrier(full(n), writers);
      initBarrier(full(n) + 8, QUERY_WARPS);
    }
  }
  DEVICE void awaitFull(u32 n) const { await(full(n), n / Count % 2); }
  DEVICE void awaitEmpty(u32 n) const { await(full(n) + 8, n / Count % 2 ^ 1); }
  DEVICE void release(u32 n) const {
    if (threadIdx.x % 32 == 0)
      arrive(full(n) + 8);
  }
  template <int Panels>
  DEVICE void load(u32 n, const TensorMap &map, int batch, int row, int head) const {
    awaitEmpty(n);
    arriveExpecting(full(n), Bytes);
    UNROLL for (int i = 0; i < Panels; ++i) {
      loadPanel(at(n) + i * (Bytes / Panels), map, full(n), 64 * i, head, row, batch);
    }
  }
};

/// The map of shared memory.
struct Shared {
  u8 *memory;
  u32 base = u32(__cvta_generic_to_shared(memory));
  Buffers<2, KEY_PANELS * QUERY_PANEL> queries{base, base + BARRIERS};
  Buffers<STAGES, KEY_PANELS * PANEL> keys{base + queries.BYTES,
                                           queries.barriers + queries.BARRIER_BYTES};
  Buffers<STAGES, VALUE_PANELS * PANEL> values{keys.first + keys.BYTES,
                                               keys.barriers + keys.BARRIER_BYTES};

  DEVICE f32 *staging(int warp) const {
    return reinterpret_cast<f32 *>(memory + queries.BYTES + keys.BYTES + values.BYTES) +
           warp * 8 * 72;
  }
};

/// A block's job number `round`. Under a causal mask, later queries have more work. So the heaviest
/// jobs of all heads are dealt first, to the blocks in one order and then in the other. That would
/// read keys from memory many times if L2 could not hold them all. Then the jobs are PAIRED: a
/// block takes a heavy and a light one of the same head, and neighbouring blocks share a head.
struct Job {
  bool exists;
  Index batch, head, firstQuery;

  DEVICE explicit Job(u32 round) {
    Index which, rank;
    if constexpr (PAIRED) {
      const Index pair = round / 2 * BLOCKS + blockIdx.x, heavy = pair % PAIRS;
      which = pair / PAIRS;
      rank = round % 2 == 0 ? heavy : QUERY_BLOCKS - 1 - heavy;
    } else {
      const Index job = round * BLOCKS + (round % 2 == 0 ? blockIdx.x : BLOCKS - 1 - blockIdx.x);
      which = SKIPS_FUTURE ? job % ALL_HEADS : job / QUERY_BLOCKS;
      rank = SKIPS_FUTURE ? job / ALL_HEADS : job % QUERY_BLOCKS;
    }
    exists = which < ALL_HEADS && rank < QUERY_BLOCKS;
    batch = which / HEADS;
    head = which % HEADS;
    firstQuery = (QUERY_BLOCKS - 1 - rank) * BLOCK_QUERIES;
  }

  /// Every job has a step, even if its queries see no key.
  DEVICE bool hasKey(Index key, Index length) const {
    return key == 0 || isSeen(key, firstQuery + BLOCK_QUERIES, length);
  }
};

DEVICE void produce(const Args &a, const Shared &shared, const TensorMap &q, const TensorMap &k,
                    const TensorMap &v) {
#pragma unroll 1
  for (u32 round = 0, n = 0; Job(round).exists; ++round) {
    const Job job(round);
    const Index group = job.head / (HEADS / GROUPS), length = lengthOf(a, job.batch);
    if constexpr (!COMPUTES_QUERIES)
      shared.queries.load<KEY_PANELS>(round, q, job.batch, job.firstQuery, job.head);
#pragma unroll 1
    for (Index key = 0; job.hasKey(key, length); key += WARP_KEYS, ++n) {
      shared.keys.load<KEY_PANELS>(n, k, job.batch, key, group);
      shared.values.load<VALUE_PANELS>(n, v, job.batch, key, group);
    }
  }
}

/// `Threads` threads write `Rows` of a job's queries from `top` on, `Together` chunks at a time.
template <int Threads, int Rows, int Together>
DEVICE void computeQueries(const Args &a, const Shared &shared, u32 round, int top, int thread) {
  constexpr int CHUNKS = (DEPTH + 15) / 16 * 2;
  const Job job(round);
  u8 *buffer = shared.memory + (shared.queries.at(round) - shared.base);
#pragma unroll 1
  for (u32 first = thread; first < Rows * CHUNKS; first += Together * Threads) {
    Pack<Element, 8> chunks[Together];
    UNROLL for (int i = 0; i < Together; ++i) {
      const u32 at = first + i * Threads;
      const Index query = min(job.firstQuery + top + at / CHUNKS, QUERIES - 1);
      chunks[i] =
          read<8>(a.q, a.q.row(job.batch, query, job.head), min(Index(at % CHUNKS * 8), DEPTH - 8));
    }
    UNROLL for (int i = 0; i < Together; ++i) {
      const u32 at = first + i * Threads, chunk = at % CHUNKS;
      if (Rows * CHUNKS % (Together * Threads) == 0 || at < Rows * CHUNKS)
        *reinterpret_cast<uint4 *>(buffer + chunk / 8 * QUERY_PANEL +
                                   chunkAt(top + at / CHUNKS, chunk % 8)) =
            chunk * 8 < DEPTH ? chunks[i].words[0] : uint4{};
    }
  }
  publishToTensorCores();
}

/// The teams compute the first job's queries themselves, as they have nothing else to do yet.
DEVICE void writeQueries(const Args &a, const Shared &shared) {
#pragma unroll 1
  for (u32 round = 0; Job(round).exists; ++round) {
    shared.queries.awaitEmpty(round);
    if (round > 0)
      computeQueries<32 * QUERY_WRITERS, BLOCK_QUERIES, 2>(a, shared, round, 0,
                                                           threadIdx.x - THREADS - 32);
    __syncwarp();
    if (threadIdx.x % 32 == 0)
      arrive(shared.queries.full(round));
  }
}

using Weights = u32[1][WARP_KEYS / 4];

DEVICE void startScores(Running::Scores &scores, u32 queries, u32 keys) {
  beginMultiplies();
  UNROLL for (int d = 0; d < (DEPTH + 15) / 16; ++d) {
    multiply(scores[0][0], matrixAt(queries) + d / 4 * (QUERY_PANEL / 16) + d % 4 * 2,
             matrixAt(keys) + d / 4 * (PANEL / 16) + d % 4 * 2, d > 0);
  }
  commitMultiplies();
}

DEVICE void startSums(Running &running, const Weights &weights, u32 values) {
  beginMultiplies();
  UNROLL for (int k = 0; k < WARP_KEYS / 16; ++k) {
    multiplyHeld(running.sums[0][0], weights[0] + 4 * k, turnedMatrixAt(values, PANEL) + k * 128);
  }
  commitMultiplies();
}

DEVICE void narrowWeights(Weights &weights, const Running::Scores &scores) {
  UNROLL for (int i = 0; i < WARP_KEYS / 4; ++i) {
    const f32 *pair = scores[0][i / 2] + i % 2 * 2;
    weights[0][i] = narrowPair<Element>(pair[0], pair[1]);
  }
  pin(weights);
}

/// Finishes a warp's rows of a job, 8 rows of 64 columns at a time, through shared memory.
DEVICE void finishJob(const Args &a, const Shared &shared, const Job &job, int warp,
                      const Running &running, const f32 (&totals)[2]) {
  const int lane = threadIdx.x % 32;
  const auto stagedAt = [&](int row, int column) {
    return shared.staging(warp) + row * 72 + (column ^ (column / 32 * 4));
  };
  UNROLL for (int r = 0; r < 2; ++r) {
    const f32 scale = normaliserOf(totalOfRow(totals[r]));
    UNROLL for (int panel = 0; panel < VALUE_PANELS; ++panel) {
      UNROLL for (int j = 0; j < 8; ++j) {
        const f32 *sums = running.sums[0][8 * panel + j] + 2 * r;
        const f32 pair[2] = {sums[0] * scale, sums[1] * scale};
        write(stagedAt(lane / 4, j * 8 + lane % 4 * 2), pair);
      }
      __syncwarp();
      UNROLL for (int first = 0; first < 8 * 64; first += 32 * WIDTH) {
        const int at = first + lane * WIDTH;
        constexpr int PIECE = WIDTH < 4 ? WIDTH : 4;
        f32 values[WIDTH];
        UNROLL for (int i = 0; i < WIDTH; i += PIECE) {
          const auto piece = loadPack<PIECE>(stagedAt(at / 64, at % 64 + i));
          UNROLL for (int j = 0; j < PIECE; ++j) { values[i + j] = piece[j]; }
        }
        const Index query = job.firstQuery + warp * 16 + r * 8 + at / 64;
        const Index row = (job.batch * QUERIES + query) * HEADS + job.head;
        const Index column = panel * 64 + at % 64;
        if ((QUERIES % BLOCK_QUERIES == 0 || query < QUERIES) &&
            (COLUMNS % 64 == 0 || column < COLUMNS))
          finish(a, row, column, values, fetch(a, row, column));
      }
      __syncwarp();
    }
  }
}

DEVICE void consume(const Args &a, const Shared &shared, int warp) {
  const int team = warp / 4, nextTeam = (team + 1) % TEAMS;
  u32 round = 0, n = 0;
  Job job(0);
  Index key = 0, length = lengthOf(a, job.batch);
  Running running = {};
  running.restart();
  Running::Scores scores;
  StepAdjustments adjustments;
  Weights weights;
  f32 decays[2];

  const auto openStep = [&] {
    loadAdjustments(a, job.batch, job.head, job.firstQuery + warp * 16, key, adjustments);
    shared.keys.awaitFull(n);
    takeTurn(team);
    startScores(scores, shared.queries.at(round) + team * 64 * 128, shared.keys.at(n));
  };
  const auto weighStep = [&] {
    pin(scores[0]);
    shared.keys.release(n);
    if (!job.hasKey(key + WARP_KEYS, length))
      shared.queries.release(round);
    adjust(scores, adjustments, job.firstQuery + warp * 16, key, length);
    running.exponentiate(scores, decays);
    pin(scores[0]);
  };

  if (nextTeam == 0)
    passTurn(0);
  if constexpr (COMPUTES_QUERIES) {
    computeQueries<128, 64, KEY_PANELS == 1 ? 4 : 8>(a, shared, 0, team * 64, threadIdx.x % 128);
    meetInWarpgroup(TEAMS + team);
  }
  shared.queries.awaitFull(0);
  openStep();
  passTurn(nextTeam);
  awaitMultiplies<0>();
  weighStep();
  narrowWeights(weights, scores);

#pragma unroll 1
  for (;;) {
    key += WARP_KEYS;
    const bool opensJob = !job.hasKey(key, length);
    const f32 totals[2] = {running.total[0], running.total[1]};
    if (opensJob) {
      if (!Job(round + 1).exists)
        break;
      job = Job(++round);
      key = 0;
      length = lengthOf(a, job.batch);
      running.restart();
      shared.queries.awaitFull(round);
    }
    shared.values.awaitFull(n++);
    pin(running.sums[0]);
    openStep();
    startSums(running, weights, shared.values.at(n - 1));
    passTurn(nextTeam);
    awaitMultiplies<1>();
    weighStep();
    // This passes at once. But it is a loop, which keeps the assembler from moving the next wait
    // ahead of the softmax.
    shared.values.awaitFull(n - 1);
    awaitMultiplies<0>();
    pin(running.sums[0]);
    shared.values.release(n - 1);
    narrowWeights(weights, scores);
    if (opensJob) {
      finishJob(a, shared, Job(round - 1), warp, running, totals);
      UNROLL for (int i = 0; i < PADDED_COLUMNS / 2; ++i) { running.sums[0][i / 4][i % 4] = 0; }
    } else {
      running.decay(decays);
    }
  }

  shared.values.awaitFull(n);
  pin(running.sums[0]);
  startSums(running, weights, shared.values.at(n));
  awaitMultiplies<0>();
  pin(running.sums[0]);
  finishJob(a, shared, job, warp, running, running.total);
}

extern "C" __global__ void __launch_bounds__(THREADS + 128, 1)
    KERNEL(const Args a, const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
           const __grid_constant__ TensorMap v) {
  extern __shared__ __align__(1024) u8 memory[];
  const Shared shared{memory};
  // The shuffle tells the compiler that a warp's threads agree.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (threadIdx.x == THREADS) {
    prefetchMap(q);
    prefetchMap(k);
    prefetchMap(v);
    shared.queries.open(COMPUTES_QUERIES ? QUERY_WRITERS : 1);
    shared.keys.open(1);
    shared.values.open(1);
    publishBarriers();
  }
  __syncthreads();

  if (warp >= QUERY_WARPS) {
    shrinkRegisters<PRODUCER_REGISTERS>();
    awaitInputs();
    if (warp == QUERY_WARPS && isElected())
      produce(a, shared, q, k, v);
    if (COMPUTES_QUERIES && warp > QUERY_WARPS)
      writeQueries(a, shared);
  } else {
    growRegisters<TEAM_REGISTERS>();
    awaitInputs();
    consume(a, shared, warp);
  }
}
