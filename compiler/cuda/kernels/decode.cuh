// Attention of up to 16 queries that see the same keys, as the heads of a group do in decoding.
// Keys and values go from memory straight to the registers of tensor cores. A warp takes 16 keys at
// a time, and the warps of SHARES blocks take turns along the keys. So a warp knows its first keys
// before it knows their number, and if the cache is SETTLED it reads them while earlier kernels
// run.
//
// If it APPENDS, it also does the scatters that add a key and a value to the cache. It takes those
// from shared memory, so no block waits for another's store.
//
// The blocks of a cluster merge their results through shared memory. Otherwise parts.cuh applies.

constexpr int THREADS = 32 * WARPS, SHARES = PARTS * CLUSTER_BLOCKS, ROW_HALVES = (QUERIES + 7) / 8;
constexpr int KEY_CHUNKS = (DEPTH + 31) / 32, VALUE_CHUNKS = (COLUMNS + 63) / 64;
/// A piece is four columns of a query's result.
constexpr int PIECES = QUERIES * COLUMNS / 4,
              OWNED = (PIECES + CLUSTER_BLOCKS - 1) / CLUSTER_BLOCKS;
using Chunk = Pack<u32, 4>;

/// Values summed with the weights exp(score - greatest), whose total is `total`.
struct alignas(16) Piece {
  f32 sums[4], greatest, total;
};

struct Shared {
  Chunk q[QUERIES][DEPTH / 8], key[DEPTH / 8], value[COLUMNS / 8];
  alignas(16) f32 sums[WARPS][QUERIES][COLUMNS + 4];
  Piece received[CLUSTER_BLOCKS][CLUSTER_BLOCKS > 1 ? OWNED : 1];
  u64 barrier;
};

struct Assignment {
  Index share = blockIdx.x % SHARES, batch = blockIdx.x / SHARES / HEADS,
        head = blockIdx.x / SHARES % HEADS;
  Index group = head / (HEADS / GROUPS);
};

/// A thread's part of 16 keys and their values. It has chunk `lane % 4` of each 32 elements of keys
/// `lane / 4` and 8 further on, and chunk `lane / 4` of each 64 elements of the values that it
/// scores.
struct Held {
  Chunk k[2][KEY_CHUNKS], v[4][VALUE_CHUNKS];

  static DEVICE Index scoredKey(Index first, int i) {
    return first + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
  }

  /// Calls `onKey` and `onValue` with each chunk that exists, its key, and its place in the row.
  template <class OnKey, class OnValue>
  DEVICE void each(Index first, OnKey onKey, OnValue onValue) {
    const Index lane = threadIdx.x % 32;
    UNROLL for (int i = 0; i < 2 * KEY_CHUNKS; ++i) {
      if (const Index chunk = i % KEY_CHUNKS * 4 + lane % 4; DEPTH % 32 == 0 || chunk < DEPTH / 8)
        onKey(k[i / KEY_CHUNKS][i % KEY_CHUNKS],
              min(first + i / KEY_CHUNKS * 8 + lane / 4, KEYS - 1), chunk);
    }
    UNROLL for (int i = 0; i < 4 * VALUE_CHUNKS; ++i) {
      if (const Index chunk = i % VALUE_CHUNKS * 8 + lane / 4;
          COLUMNS % 64 == 0 || chunk < COLUMNS / 8)
        onValue(v[i / VALUE_CHUNKS][i % VALUE_CHUNKS],
                min(scoredKey(first, i / VALUE_CHUNKS), KEYS - 1), chunk);
    }
  }

  /// Calls `visit` with each chunk and its address in the cache.
  template <class Visit>
  DEVICE void eachInCache(const Args &a, const Assignment &work, Index first, Visit visit) {
    const auto in = [&](const auto &cache) {
      return [&, cache](Chunk &held, Index key, Index chunk) {
        const Index at = cache.row(work.batch, key, work.group) + cache.step(chunk * 8);
        visit(held, reinterpret_cast<const u32 *>(cache.data + at));
      };
    };
    each(first, in(a.k), in(a.v));
  }
};

/// Reads the new row of a cache of [outer, KEYS, Width] into `staged`, and if `stores`, appends it.
template <Index Width, int Chunks, class Updates>
DEVICE void append(const Updates &updates, Element *cache, Index start, u64 index, bool stores,
                   Chunk (&staged)[Chunks]) {
  const Index chunk = threadIdx.x % 32, outer = start / (KEYS * Width),
              column = start % Width + chunk * 8;
  if (chunk >= Chunks)
    return;
  const auto fresh = read<8>(updates, updates.row(outer, 0), column);
  staged[chunk] = bitCast<Chunk>(fresh);
  if (stores && index < KEYS)
    storePack(cache + ((outer * KEYS + Index(index)) * Width + column), fresh);
}

/// Brings the queries to shared memory, with the new key and value, and gives the places of those.
template <class A>
DEVICE void stage(const A &a, const Assignment &work, Shared &shared, u64 (&places)[2]) {
  if constexpr (APPENDS) {
    const Index key = a.k.row(work.batch, 0, work.group),
                value = a.v.row(work.batch, 0, work.group);
    places[0] = i64(element(a.keyIndices, a.keyIndices.row(key / (KEYS * KEY_WIDTH), 0), Index(0)));
    places[1] =
        i64(element(a.valueIndices, a.valueIndices.row(value / (KEYS * VALUE_WIDTH), 0), Index(0)));
    if (threadIdx.x / 32 == WARPS - 1)
      append<KEY_WIDTH>(a.newKeys, a.keys, key, places[0], work.share == 0, shared.key);
    if (threadIdx.x / 32 == WARPS - 2)
      append<VALUE_WIDTH>(a.newValues, a.values, value, places[1], work.share == 0, shared.value);
  }
  for (Index at = threadIdx.x; at < QUERIES * DEPTH / 8; at += THREADS) {
    const Index query = at / (DEPTH / 8), chunk = at % (DEPTH / 8);
    shared.q[query][chunk] =
        bitCast<Chunk>(read<8>(a.q, a.q.row(work.batch, query, work.head), chunk * 8));
  }
  __syncthreads();
}

DEVICE f32 finiteOrZero(f32 greatest) { return greatest == -infinity() ? 0 : greatest; }
DEVICE f32 weightOf(f32 score, f32 greatest) {
  return fastExp2((score - finiteOrZero(greatest)) * LOG2_E);
}
DEVICE Index queryOf(int half) { return half * 8 + threadIdx.x % 32 / 4; }

/// A warp's running softmax. Of each 64 columns, a thread has the 16 from `lane % 4 * 16` on.
struct Running {
  f32 sums[VALUE_CHUNKS][8][4] = {};
  f32 greatest[2] = {-infinity(), -infinity()}, total[2] = {};

  DEVICE void add(const Shared &shared, const Held &held,
                  const Adjustments<1> (&adjustments)[ROW_HALVES][4], Index first, Index length) {
    f32 scores[2][4] = {};
    UNROLL for (int c = 0; c < KEY_CHUNKS; ++c) {
      Chunk q[2] = {};
      UNROLL for (int half = 0; half < ROW_HALVES; ++half) {
        if (const Index chunk = c * 4 + threadIdx.x % 4; DEPTH % 32 == 0 || chunk < DEPTH / 8)
          q[half] = shared.q[min(queryOf(half), QUERIES - 1)][chunk];
      }
      UNROLL for (int i = 0; i < 4; ++i) {
        const int j = i / 2 * 2;
        const u32 queries[4] = {q[0].at[j], q[1].at[j], q[0].at[j + 1], q[1].at[j + 1]};
        multiply(scores[i % 2], queries, held.k[i % 2][c].at[j], held.k[i % 2][c].at[j + 1]);
      }
    }

    u32 weights[4] = {};
    UNROLL for (int half = 0; half < ROW_HALVES; ++half) {
      f32 own[4], raised = greatest[half];
      UNROLL for (int i = 0; i < 4; ++i) {
        const Index key = Held::scoredKey(first, i);
        const f32 score = adjustments[half][i].score(scores[i / 2][half * 2 + i % 2], 0,
                                                     queryOf(half), key, length);
        own[i] = key < length ? score : -infinity();
        raised = fmaxf(raised, own[i]);
      }
      raised = fmaxf(raised, shuffleXor(raised, 1));
      raised = fmaxf(raised, shuffleXor(raised, 2));
      const f32 decay = weightOf(greatest[half], raised);
      greatest[half] = raised;
      total[half] *= decay;
      UNROLL for (int i = 0; i < 4; ++i) { total[half] += own[i] = weightOf(own[i], raised); }
      UNROLL for (int i = 0; i < 2; ++i) {
        weights[2 * i + half] = narrowPair<Element>(guarded(own[2 * i]), guarded(own[2 * i + 1]));
      }
      UNROLL for (int i = 0; i < 16 * VALUE_CHUNKS; ++i) {
        sums[i / 16][i / 2 % 8][half * 2 + i % 2] *= guarded(decay);
      }
    }

    UNROLL for (int i = 0; i < 8 * VALUE_CHUNKS; ++i) {
      const auto pairOf = [&](int key) {
        return __byte_perm(held.v[key][i / 8].at[i % 8 / 2], held.v[key + 1][i / 8].at[i % 8 / 2],
                           i % 2 == 0 ? 0x5410 : 0x7632);
      };
      multiply(sums[i / 8][i % 8], weights, pairOf(0), pairOf(2));
    }
  }

  /// Each row is followed by its greatest score and its total.
  DEVICE void store(f32 (&rows)[QUERIES][COLUMNS + 4]) const {
    UNROLL for (int half = 0; half < ROW_HALVES; ++half) {
      const f32 ofPair = total[half] + shuffleXor(total[half], 1);
      const f32 share[2] = {greatest[half], ofPair + shuffleXor(ofPair, 2)};
      if (queryOf(half) >= QUERIES)
        continue;
      f32 *row = rows[queryOf(half)];
      if (threadIdx.x % 4 == 0)
        write(row + COLUMNS, share);
      UNROLL for (int i = 0; i < 4 * VALUE_CHUNKS; ++i) {
        f32 piece[4];
        UNROLL for (int j = 0; j < 4; ++j) {
          piece[j] = sums[i / 4][i % 2 * 4 + j][half * 2 + i / 2 % 2];
        }
        if (const Index column = i / 4 * 64 + threadIdx.x % 4 * 16 + i % 4 * 4; column < COLUMNS)
          write(row + column, piece);
      }
    }
  }
};

template <int Count, class PieceAt> DEVICE Piece merged(PieceAt pieceAt) {
  Piece all = {{}, -infinity(), 0}, each[Count];
  UNROLL for (int i = 0; i < Count; ++i) {
    each[i] = pieceAt(i);
    all.greatest = fmaxf(all.greatest, each[i].greatest);
  }
  UNROLL for (int i = 0; i < Count; ++i) {
    const f32 weight = weightOf(each[i].greatest, all.greatest);
    all.total = fmaf(weight, each[i].total, all.total);
    UNROLL for (int j = 0; j < 4; ++j) {
      all.sums[j] = fmaf(guarded(weight), each[i].sums[j], all.sums[j]);
    }
  }
  return all;
}

DEVICE void finishPiece(const Args &a, const Assignment &work, Index at, Piece piece) {
  const Index row = (work.batch * QUERIES + at * 4 / COLUMNS) * HEADS + work.head,
              column = at * 4 % COLUMNS;
  if constexpr (PARTS > 1)
    return keepPart(a, row, work.share, column, piece.sums, piece.greatest, piece.total);
  const f32 scale = isZeroed(piece.total) ? 0 : fastReciprocal(piece.total);
  UNROLL for (int i = 0; i < 4; ++i) { piece.sums[i] *= scale; }
  finish(a, row, column, piece.sums, fetch(a, row, column));
}

#if __CUDA_ARCH__ == 900
/// Each block of a cluster finishes OWNED pieces, which every block sends to it.
DEVICE Index ownedBy(Index share) {
  return min(Index(OWNED), PIECES - min(Index(PIECES), share * OWNED));
}

DEVICE void openCluster(Shared &shared, const Assignment &work) {
  if (threadIdx.x == 0) {
    initBarrier(sharedAddress(&shared.barrier), 1);
    arriveExpecting(sharedAddress(&shared.barrier),
                    ownedBy(work.share) * CLUSTER_BLOCKS * sizeof(Piece));
    publishBarriers();
  }
  arriveInCluster();
}

DEVICE void sendPiece(Shared &shared, const Assignment &work, Index at, const Piece &piece) {
  const u32 to = inBlock(sharedAddress(&shared.received[work.share][at % OWNED]), at / OWNED);
  const u32 barrier = inBlock(sharedAddress(&shared.barrier), at / OWNED);
  send(to, piece.sums[0], piece.sums[1], piece.sums[2], piece.sums[3], barrier);
  send(to + 16, piece.greatest, piece.total, 0, 0, barrier);
}

DEVICE void finishInCluster(const Args &a, Shared &shared, const Assignment &work) {
  await(sharedAddress(&shared.barrier), 0);
  for (Index own = threadIdx.x; own < ownedBy(work.share); own += THREADS)
    finishPiece(a, work, work.share * OWNED + own,
                merged<CLUSTER_BLOCKS>([&](int i) { return shared.received[i][own]; }));
}
#endif

template <class S> DEVICE void attend(const Args &a, S &shared) {
  const Assignment work;
  constexpr Index STRIDE = 16 * WARPS * SHARES;
  Index first = (threadIdx.x / 32 * SHARES + work.share) * 16;
  Held held = {};
  const auto load = [&](Index from) {
    held.eachInCache(a, work, from, [](Chunk &chunk, const u32 *at) { chunk = loadPack<4>(at); });
  };
  const auto fetchAhead = [&](Index from) {
    held.eachInCache(a, work, from, [](Chunk &, const u32 *at) { prefetch(at); });
  };
  Adjustments<1> adjustments[ROW_HALVES][4];
  const auto loadAdjustments = [&](Index from) {
    UNROLL for (int i = 0; i < 4 * ROW_HALVES; ++i) {
      adjustments[i / 4][i % 4].load(a, work.batch, work.head, min(queryOf(i / 4), QUERIES - 1),
                                     min(Held::scoredKey(from, i % 4), KEYS - 1));
    }
  };

  if constexpr (CLUSTER_BLOCKS > 1)
    openCluster(shared, work);
  if constexpr (SETTLED) {
    load(first);
    if (STRIDE < 1024 && first + STRIDE < KEYS)
      fetchAhead(first + STRIDE);
  }
#if __CUDA_ARCH__ == 900
  if constexpr (CLUSTER_BLOCKS > 1)
    awaitCluster();
#endif
  awaitInputs();
  if constexpr (!SETTLED)
    load(first);
  const Index length = lengthOf(a, work.batch);
  loadAdjustments(first);
  u64 places[2];
  stage(a, work, shared, places);

  Running running;
#pragma unroll 1
  while (first < length) {
    if (first + 2 * STRIDE < length)
      fetchAhead(first + 2 * STRIDE);
    if constexpr (APPENDS) {
      if (places[0] / 16 == first / 16 || places[1] / 16 == first / 16)
        held.each(
            first,
            [&](Chunk &own, Index key, Index chunk) {
              own = key == places[0] ? shared.key[chunk] : own;
            },
            [&](Chunk &own, Index key, Index chunk) {
              own = key == places[1] ? shared.value[chunk] : own;
            });
    }
    running.add(shared, held, adjustments, first, length);
    if ((first += STRIDE) < length) {
      load(first);
      loadAdjustments(first);
    }
  }
  running.store(shared.sums[threadIdx.x / 32]);
  __syncthreads();

  for (Index at = threadIdx.x; at < PIECES; at += THREADS) {
    const Piece piece = merged<WARPS>([&](int warp) {
      const f32 *row = shared.sums[warp][at * 4 / COLUMNS];
      const auto sums = loadPack<4>(row + at * 4 % COLUMNS);
      const auto share = loadPack<2>(row + COLUMNS);
      return Piece{{sums[0], sums[1], sums[2], sums[3]}, share[0], share[1]};
    });
    if constexpr (CLUSTER_BLOCKS > 1)
      sendPiece(shared, work, at, piece);
    else
      finishPiece(a, work, at, piece);
  }
  if constexpr (CLUSTER_BLOCKS > 1)
    finishInCluster(a, shared, work);
}

extern "C" __global__ void CLUSTER __launch_bounds__(THREADS) KERNEL(const Args a) {
  extern __shared__ __align__(1024) u8 memory[];
  static_assert(sizeof(Shared) <= SHARED_BYTES);
  attend(a, *reinterpret_cast<Shared *>(memory));
}
