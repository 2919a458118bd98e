// A few rows x [M, K] by a matrix of weights [N, K], whose reading is the whole cost.
//
// A block takes every BLOCKS-th tile of 16 rows of weights, and reads it through the ring of
// ring.cuh, a segment of each row at a time. It fills the ring while the kernel before it still
// runs, so the memory stays busy across the gap between them. The warps share out each segment. Of
// a warp's 128 bytes of a row, four neighbouring threads have a run of 32 each, in rows `lane / 4`
// and 8 further on. That is how tensor cores want them, given that a sum may take its terms in any
// order. If PAIRED, the later 8 rows are those of a second matrix, whose product the body takes
// too.

constexpr int RUN = 256 / BITS, CHUNK = 16 / sizeof(Element), CHUNKS = RUN / CHUNK;
constexpr int X_TILES = (M + 7) / 8;
using Chunk = Pack<Element, CHUNK>;
using Run = Pack<u32, 8>;
/// Codes of four bits leave a word in the order 0, 4, 1, 5 and so on, so x is put in that order.
constexpr bool INTERLEAVED = ON_TENSOR_CORES && BITS == 4;

struct Shared {
  Ring ring;
  /// The four threads of a row read neighbouring chunks, and the next row lies in the other banks.
  Chunk x[STAGES_X ? M : 1][STAGES_X ? (K + 4 * RUN - 1) / (4 * RUN) * 4 * CHUNKS + 4 : 1];
  /// The sum of x over each half of a run.
  f32 xSums[SCALES_SUMS ? 2 * K / RUN : 1];
  /// Tiles take turns.
  f32 partials[2][WARPS][M][16];
  f32 moments[2][M][WARPS];
};

DEVICE Index placeOf(Index chunk) {
  return chunk / (4 * CHUNKS) * (4 * CHUNKS) + chunk % CHUNKS * 4 + chunk / CHUNKS % 4;
}

DEVICE Chunk arranged(const Chunk &x) {
  Chunk result;
  UNROLL for (int i = 0; i < CHUNK; ++i) {
    result.at[i] = x.at[INTERLEAVED ? i / 2 + i % 2 * 4 : i];
  }
  return result;
}

// Reading x

constexpr int X_ITEMS = (K / CHUNK + THREADS - 1) / THREADS;
DEVICE Index chunkOf(int item) { return item * THREADS + threadIdx.x; }
DEVICE bool hasItem(int item) { return K / CHUNK % THREADS == 0 || chunkOf(item) < K / CHUNK; }
DEVICE Index columnOf(int item) { return hasItem(item) ? chunkOf(item) * CHUNK : 0; }

DEVICE void keep(Shared &shared, Index m, int item, const Chunk &x) {
  if (hasItem(item))
    shared.x[m][placeOf(chunkOf(item))] = arranged(x);
  if constexpr (SCALES_SUMS) {
    f32 sum = (x[0] + x[1]) + (x[2] + x[3]) + ((x[4] + x[5]) + (x[6] + x[7]));
    UNROLL for (int mask = 1; mask < CHUNKS / 2; mask *= 2) { sum += shuffleXor(sum, mask); }
    if (hasItem(item) && threadIdx.x % (CHUNKS / 2) == 0)
      shared.xSums[chunkOf(item) / (CHUNKS / 2)] = sum;
  }
}

/// The mean over each row of `term(m, element)`.
template <class Held, class Term>
DEVICE void average(const Held &held, f32 (&ofWarp)[M][WARPS], f32 (&means)[M], Term term) {
  UNROLL for (int m = 0; m < M; ++m) {
    f32 sum = 0;
    UNROLL for (int item = 0; item < X_ITEMS; ++item) {
      f32 its[2] = {};
      UNROLL for (int i = 0; i < CHUNK; ++i) { its[i % 2] += term(m, held[m][item][i]); }
      sum += hasItem(item) ? its[0] + its[1] : 0;
    }
    UNROLL for (int mask = 16; mask > 0; mask /= 2) { sum += shuffleXor(sum, mask); }
    ofWarp[m][threadIdx.x / 32] = sum;
  }
  __syncthreads();
  UNROLL for (int m = 0; m < M; ++m) {
    f32 sum = 0;
    UNROLL for (int warp = 0; warp < WARPS; ++warp) { sum += ofWarp[m][warp]; }
    means[m] = sum * f32(1.0 / K);
  }
}

/// Waits for the kernels before this one, calls `onReady`, and brings x to shared memory. If
/// NORMALISES, a.x is what goes into a norm, which each block works out for itself.
template <class A, class Ready> DEVICE void stageX(const A &a, Shared &shared, Ready onReady) {
  if constexpr (NORMALISES) {
    decltype(fetchNorm(a, 0, 0)) extras[M][X_ITEMS];
    decltype(read<CHUNK>(a.x, Index(), Index())) held[M][X_ITEMS];
    const auto each = [](auto visit) {
      UNROLL for (int i = 0; i < M * X_ITEMS; ++i) { visit(i / X_ITEMS, i % X_ITEMS); }
    };
    if constexpr (!NORM_READS_WEIGHTS)
      awaitInputs();
    each([&](int m, int item) { extras[m][item] = fetchNorm(a, m, columnOf(item)); });
    if constexpr (NORM_READS_WEIGHTS)
      awaitInputs();
    onReady();
    each([&](int m, int item) { held[m][item] = read<CHUNK>(a.x, a.x.row(m), columnOf(item)); });
    f32 means[M] = {}, variances[M];
    if constexpr (CENTRED)
      average(held, shared.moments[0], means, [](int, f32 x) { return x; });
    average(held, shared.moments[1], variances,
            [&](int m, f32 x) { return (x - means[m]) * (x - means[m]); });
    each([&](int m, int item) {
      const f32 scale = do_rsqrt(variances[m] + f32(EPSILON));
      f32 values[CHUNK];
      UNROLL for (int i = 0; i < CHUNK; ++i) { values[i] = (held[m][item][i] - means[m]) * scale; }
      keep(shared, m, item, finishNorm(values, extras[m][item]));
    });
  } else {
    awaitInputs();
    onReady();
#pragma unroll(X_ITEMS > 2 ? 1 : 4)
    for (Index m = 0; STAGES_X && m < M; ++m) {
      Chunk held[X_ITEMS];
      UNROLL for (int item = 0; item < X_ITEMS; ++item) {
        held[item] = read<CHUNK>(a.x, a.x.row(m), columnOf(item));
      }
      UNROLL for (int item = 0; item < X_ITEMS; ++item) { keep(shared, m, item, held[item]); }
    }
  }
  __syncthreads();
}

/// Chunk i of a run of a row of x.
template <class A>
DEVICE Chunk chunkOfX(const A &a, const Shared &shared, Index m, Index run, int i) {
  if constexpr (STAGES_X) {
    return shared.x[m][run / 4 * (4 * CHUNKS) + i * 4 + run % 4];
  } else {
    return arranged(read<CHUNK>(a.x, a.x.row(m), run * RUN + i * CHUNK));
  }
}

// Expanding packed weights

constexpr int SCALES = RUN > BLOCK ? RUN / BLOCK : 1;

/// The blocks in a thread's run of one row.
struct Scaling {
  Pack<Element, SCALES> scales;
  Pack<u8, SCALES> zeros;
};
/// For each round of a step, and each of a thread's two rows.
struct Scalings {
  Scaling at[ROUNDS][2];
};

DEVICE Index runOf(Index segment, int round) {
  return ((segment * ROUNDS + round) * WARPS + threadIdx.x / 32) * 4 + threadIdx.x % 4;
}

template <class A> DEVICE Scalings fetchScalings(const A &a, Index step) {
  Scalings all;
  if constexpr (PACKED) {
    UNROLL for (int i = 0; i < 2 * ROUNDS; ++i) {
      const Index n = columnAt(step, i % 2 * 8 + threadIdx.x % 32 / 4);
      const Index block = min(runOf(step % SEGMENTS, i / 2), K / RUN - 1) * RUN / BLOCK;
      const auto from = [&](const auto &scales, const auto &zeros) {
        return Scaling{read<SCALES>(scales, scales.row(n), block),
                       read<SCALES>(zeros, zeros.row(n), block)};
      };
      all.at[i / 2][i % 2] = i % 2 == 0 ? from(a.scales0, a.zeros0) : from(a.scales1, a.zeros1);
    }
  }
  return all;
}

/// Registers hold the scales of few steps, so those of later ones go to the L2 cache first.
template <class A> DEVICE void prefetchScalings(const A &a, Index step) {
  if constexpr (PACKED) {
    const Index row = threadIdx.x % 16, n = columnAt(step, row);
    const Index block = (step % SEGMENTS * SEGMENT * 8 / BITS) / BLOCK + threadIdx.x / 16 * 16;
    const auto from = [&](const auto &scales, const auto &zeros) {
      prefetch(scales.data + Index(scales.row(n) + scales.step(block)));
      prefetch(zeros.data + Index(zeros.row(n) + zeros.step(block)));
    };
    if (hasStep(step) && threadIdx.x / 16 * 16 * BLOCK * BITS / 8 < SEGMENT && block < K / BLOCK)
      row < 8 ? from(a.scales0, a.zeros0) : from(a.scales1, a.zeros1);
  }
}

/// Weight i of a run.
DEVICE f32 weightAt(const Run &run, const Scaling &scaling, int i) {
  if constexpr (PACKED)
    return weightOf<BITS>(run, i, scaling.zeros.at[i / BLOCK], scaling.scales[i / BLOCK]);
  else
    return bitCast<Pack<Element, 2 * CHUNK>>(run)[i];
}

/// The weights that meet pair j of chunk i of x, as two halves in a word.
template <class T> DEVICE u32 pairAt(const Run &run, const Scaling &scaling, int i, int j) {
  if constexpr (!PACKED)
    return run.at[4 * i + j];
  else if constexpr (INTERLEAVED)
    return expandNibbles<T>(run.at[i], j, scaling.zeros.at[8 * i / BLOCK],
                            scaling.scales.at[8 * i / BLOCK]);
  else
    return narrowPair<T>(weightAt(run, scaling, 8 * i + 2 * j),
                         weightAt(run, scaling, 8 * i + 2 * j + 1));
}

// Multiplying

/// Two sums take turns, so that neither waits for the other's latency.
template <class T> struct OnTensorCores {
  f32 sums[X_TILES][2][4] = {};

  template <class X>
  DEVICE void add(const Run (&runs)[2], const Scaling (&scalings)[2], bool isInside, X chunkAt,
                  const f32 *) {
    UNROLL for (int i = 0; i < CHUNKS; ++i) {
      u32 w[2][4];
      UNROLL for (int j = 0; j < 8; ++j) {
        const u32 pair = pairAt<T>(runs[j % 2], scalings[j % 2], i, j / 2);
        w[j / 4][j % 4] = isInside ? pair : 0;
      }
      UNROLL for (int tile = 0; tile < X_TILES; ++tile) {
        auto x = bitCast<Pack<u32, 4>>(chunkAt(min(tile * 8 + threadIdx.x % 32 / 4, M - 1), i));
        UNROLL for (int j = 0; j < 2; ++j) {
          multiply(sums[tile][j], w[j], isInside ? x.at[2 * j] : 0, isInside ? x.at[2 * j + 1] : 0);
        }
      }
    }
  }

  DEVICE void store(f32 (&partials)[M][16]) const {
    UNROLL for (int i = 0; i < 4 * X_TILES; ++i) {
      if (const Index m = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; m < M)
        partials[m][i / 2 % 2 * 8 + threadIdx.x % 32 / 4] =
            sums[i / 4][0][i % 4] + sums[i / 4][1][i % 4];
    }
  }
};

template <class T> struct OnPlainCores {
  f32 sums[M][2] = {};

  template <class X>
  DEVICE void add(const Run (&runs)[2], const Scaling (&scalings)[2], bool isInside, X chunkAt,
                  const f32 *) {
    if (!isInside)
      return;
    UNROLL for (int i = 0; i < CHUNKS; ++i) {
      UNROLL for (int m = 0; m < M; ++m) {
        const Chunk x = chunkAt(m, i);
        UNROLL for (int j = 0; j < 2 * CHUNK; ++j) {
          const f32 w = weightAt(runs[j % 2], scalings[j % 2], i * CHUNK + j / 2);
          sums[m][j % 2] = fmaf(x[j / 2], w, sums[m][j % 2]);
        }
      }
    }
  }

  DEVICE void store(f32 (&partials)[M][16]) const {
    UNROLL for (int i = 0; i < 2 * M; ++i) {
      f32 sum = sums[i / 2][i % 2];
      sum += shuffleXor(sum, 1);
      partials[i / 2][i % 2 * 8 + threadIdx.x % 32 / 4] = sum + shuffleXor(sum, 2);
    }
  }
};

/// One row of x leaves seven of a tensor core's eight columns free. Here each column has half a run
/// of x, and zeros for the other threads' runs. So a thread gets the sums of its own blocks' codes,
/// and applies the scales and the zeros to those, which is far less work than to every weight.
template <class T> struct ByBlocks : OnPlainCores<T> {
  using Codes = RawCodes<T, BITS>;

  template <class X>
  DEVICE void add(const Run (&runs)[2], const Scaling (&scalings)[2], bool isInside, X chunkAt,
                  const f32 *xSums) {
    const Index column = threadIdx.x % 32 / 4;
    // By the half of the run, and by the part of its codes.
    f32 raw[2][2][4] = {};
    UNROLL for (int i = 0; i < CHUNKS / 2; ++i) {
      Pack<u32, 4> x = {};
      if (isInside && column / 2 == threadIdx.x % 4)
        x = bitCast<Pack<u32, 4>>(chunkAt(0, column % 2 * (CHUNKS / 2) + i));
      UNROLL for (int k = 0; k < 4 * Codes::DIGITS; ++k) {
        const int half = k % 2, j = k / 2 % 2, digit = k / 4;
        u32 w[4];
        UNROLL for (int at = 0; at < 4; ++at) {
          w[at] = Codes::pairAt(runs[at % 2], half * CHUNKS / 2 + i, 2 * j + at / 2, digit);
        }
        multiply(raw[half][Codes::DIGITS > 1 ? digit : j], w, x.at[2 * j], x.at[2 * j + 1]);
      }
    }
    UNROLL for (int i = 0; i < 4; ++i) {
      const int half = i % 2, row = i / 2, block = half * SCALES / 2;
      const f32 sum = Codes::centred(raw[half][0][i], raw[half][1][i],
                                     scalings[row].zeros.at[block], xSums[half]);
      if (isInside)
        this->sums[0][row] = fmaf(sum, scalings[row].scales[block], this->sums[0][row]);
    }
  }
};

using Sums = Either<SCALES_SUMS, ByBlocks<Element>,
                    Either<ON_TENSOR_CORES, OnTensorCores<Element>, OnPlainCores<Element>>>;

DEVICE void multiplySegment(const Args &a, const Shared &shared, Index step, Index segment,
                            const Scalings &scalings, Sums &sums) {
  UNROLL for (int round = 0; round < ROUNDS; ++round) {
    const Index run = runOf(segment, round);
    if (ROW_BYTES % SEGMENT != 0 && run / 4 * 128 >= ROW_BYTES)
      break;
    Run runs[2];
    UNROLL for (int half = 0; half < 2; ++half) {
      const u8 *row = shared.ring.stages[step % STAGES][half * 8 + threadIdx.x % 32 / 4];
      runs[half] = loadPack<8>(reinterpret_cast<const u32 *>(row + runOf(0, round) * 32));
    }
    const bool isInside = ROW_BYTES % 128 == 0 || run < K / RUN;
    sums.add(
        runs, scalings.at[round], isInside,
        [&](Index m, int i) { return chunkOfX(a, shared, m, isInside ? run : 0, i); },
        shared.xSums + (SCALES_SUMS && isInside ? 2 * run : 0));
  }
}

// Finishing

constexpr int RESULTS = (M * TILE_N + THREADS - 1) / THREADS;

/// Calls `visit(item, row of x, row of the tile, column)` for this thread's results of a tile.
template <class Visit> DEVICE void eachResult(Index tile, Visit visit) {
  UNROLL for (int item = 0; item < RESULTS; ++item) {
    const Index at = item * THREADS + threadIdx.x, n = tile * TILE_N + at % TILE_N;
    if (at < M * TILE_N && (N % TILE_N == 0 || n < N))
      visit(item, at / TILE_N, at % TILE_N, n);
  }
}

template <class E>
DEVICE void finishTile(const Args &a, const f32 (&partials)[WARPS][M][16], Index tile,
                       E (&extras)[RESULTS]) {
  eachResult(tile, [&](int item, Index m, Index row, Index n) {
    const auto total = [&](Index of) {
      f32 sums[2] = {};
      UNROLL for (int warp = 0; warp < WARPS; ++warp) { sums[warp % 2] += partials[warp][m][of]; }
      return sums[0] + sums[1];
    };
    if constexpr (PAIRED)
      extras[item].meetPartner(total(row + 8));
    const Value values[1] = {total(row)};
    finish(a, m, n, values, extras[item]);
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENTS) KERNEL(const Args a) {
  extern __shared__ __align__(1024) u8 memory[];
  static_assert(sizeof(Shared) <= SHARED_BYTES);
  Shared &shared = *reinterpret_cast<Shared *>(memory);
  shared.ring.open();
  // A block of few steps reads all their scales while it waits for x.
  constexpr int HELD = !REFILLS && STAGES * ROUNDS <= 4 ? STAGES : 1;
  Scalings scalings[HELD];
  UNROLL for (int step = 0; step < STAGES; ++step) {
    shared.ring.start(a, step);
    if (step < HELD)
      scalings[step] = fetchScalings(a, step);
    else
      prefetchScalings(a, step);
  }
  // A tile's extras are read before x, so that the two wait for the memory together.
  Extras extras[RESULTS];
  const auto fetchExtras = [&](Index tile) {
    eachResult(tile, [&](int item, Index m, Index, Index n) { extras[item] = fetch(a, m, n); });
  };
  if constexpr (EXTRAS_ARE_WEIGHTS)
    fetchExtras(blockIdx.x);
  stageX(a, shared, [&] {
    if constexpr (!EXTRAS_ARE_WEIGHTS)
      fetchExtras(blockIdx.x);
  });

#pragma unroll 1
  for (Index tile = blockIdx.x, turn = 0;; ++turn) {
    Sums sums;
#pragma unroll(PACKED || SEGMENTS > 2 ? 1 : SEGMENTS)
    for (Index segment = 0; segment < SEGMENTS; ++segment) {
      const Index step = turn * SEGMENTS + segment;
      const Scalings current = scalings[0];
      UNROLL for (int i = 1; i < HELD; ++i) { scalings[i - 1] = scalings[i]; }
      if constexpr (REFILLS || HELD < STAGES)
        scalings[0] = fetchScalings(a, step + 1);
      shared.ring.awaitStep(step);
      multiplySegment(a, shared, step, segment, current, sums);
      if (segment + 1 == SEGMENTS)
        sums.store(shared.partials[turn % 2][threadIdx.x / 32]);
      if (REFILLS || segment + 1 == SEGMENTS)
        __syncthreads();
      shared.ring.start(a, step + STAGES);
      prefetchScalings(a, step + STAGES);
    }
    finishTile(a, shared.partials[turn % 2], tile, extras);
    tile += BLOCKS;
    if (BLOCKS == TILES || tile >= TILES)
      break;
    fetchExtras(tile);
  }
}
