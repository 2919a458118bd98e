// What the attention kernels on tensor cores share: a running softmax on scores in registers. A
// block takes BLOCK_QUERIES queries of one head. Each warp has SLABS x 16 of them, and WARP_KEYS
// keys of each step. Where KEY_WARPS warps split the keys, their results are merged in shared
// memory.

constexpr int THREADS = 32 * QUERY_WARPS * KEY_WARPS;
constexpr int BLOCK_QUERIES = 16 * SLABS * QUERY_WARPS, STEP_KEYS = WARP_KEYS * KEY_WARPS;
constexpr Index QUERY_BLOCKS = (QUERIES + BLOCK_QUERIES - 1) / BLOCK_QUERIES;
constexpr int RESULT_PITCH = PADDED_COLUMNS + 8;
/// With nothing to add, the scale rides on the multiply that exp2 needs anyway, at the cost of a
/// rounding that only f32 would notice.
constexpr bool SCALES_LATE = !BIASED && !HIDES && SCALE > 0 && isHalf<Element>;
constexpr f32 UNIT = SCALES_LATE ? f32(SCALE * 1.4426950408889634) : LOG2_E;

/// A block's queries. Under a causal mask the last ones have the most work, so they start first.
struct Assignment {
  Index part = blockIdx.x % PARTS, block = blockIdx.x / PARTS;
  Index batch = block / QUERY_BLOCKS / HEADS, head = block / QUERY_BLOCKS % HEADS;
  Index firstQuery = (QUERY_BLOCKS - 1 - block % QUERY_BLOCKS) * BLOCK_QUERIES;
};

/// Whether any query before `end` sees this key.
DEVICE bool isSeen(Index key, Index end, Index length) {
  return key < length && (!SKIPS_FUTURE || key + QUERIES < end + length);
}

DEVICE f32 finiteOrZero(f32 greatest) { return greatest == -infinity() ? 0 : greatest; }
DEVICE f32 weightOf(f32 power) { return isHalf<Element> ? fastExp2(power) : exp2f(power); }
/// Four threads share a row.
DEVICE f32 totalOfRow(f32 mine) {
  mine += shuffleXor(mine, 1);
  return mine + shuffleXor(mine, 2);
}
/// What multiplies the sums of a row whose weights have this total.
DEVICE f32 normaliserOf(f32 total) {
  return isZeroed(total) ? 0 : isHalf<Element> ? fastReciprocal(total) : 1 / total;
}

/// A warp's running softmax. Row r of a thread is half r % 2 of slab r / 2.
struct Running {
  f32 sums[SLABS][PADDED_COLUMNS / 8][4];
  f32 greatest[2 * SLABS], total[2 * SLABS];

  using Scores = f32[SLABS][WARP_KEYS / 8][4];

  /// Forgets all but the sums.
  DEVICE void restart() {
    UNROLL for (int r = 0; r < 2 * SLABS; ++r) {
      greatest[r] = -infinity();
      total[r] = 0;
    }
  }

  /// Turns scores into weights. What has been summed so far must then shrink by `decays`.
  DEVICE void exponentiate(Scores &scores, f32 (&decays)[2 * SLABS]) {
    UNROLL for (int r = 0; r < 2 * SLABS; ++r) {
      f32 raised = greatest[r];
      UNROLL for (int i = 0; i < WARP_KEYS / 4; ++i) {
        raised = fmaxf(raised, scores[r / 2][i / 2][r % 2 * 2 + i % 2]);
      }
      raised = fmaxf(raised, shuffleXor(raised, 1));
      raised = fmaxf(raised, shuffleXor(raised, 2));
      const f32 shift = finiteOrZero(raised);
      decays[r] = weightOf((greatest[r] - shift) * UNIT);
      greatest[r] = raised;
      total[r] *= decays[r];
      UNROLL for (int i = 0; i < WARP_KEYS / 4; ++i) {
        f32 &score = scores[r / 2][i / 2][r % 2 * 2 + i % 2];
        score = weightOf(SCALES_LATE ? fmaf(score, UNIT, -shift * UNIT) : (score - shift) * UNIT);
        total[r] += score;
        score = guarded(score);
      }
    }
  }

  DEVICE void decay(const f32 (&decays)[2 * SLABS]) {
    UNROLL for (int r = 0; r < 2 * SLABS; ++r) {
      UNROLL for (int i = 0; i < PADDED_COLUMNS / 4; ++i) {
        sums[r / 2][i / 2][r % 2 * 2 + i % 2] *= guarded(decays[r]);
      }
    }
  }

  DEVICE void weigh(Scores &scores) {
    f32 decays[2 * SLABS];
    exponentiate(scores, decays);
    if constexpr (KEYS > STEP_KEYS)
      decay(decays);
  }
};

/// A thread's scores come in pairs of neighbouring keys, which one read serves if rows are even.
constexpr int TOGETHER = KEYS % 2 == 0 ? 2 : 1;
using StepAdjustments = Adjustments<TOGETHER>[2 * SLABS][WARP_KEYS / 4 / TOGETHER];

/// The query of a thread's row r, and the key of its i-th score, given its warp's first.
DEVICE Index queryOf(Index first, int r) { return first + r * 8 + threadIdx.x % 32 / 4; }
DEVICE Index keyOf(Index first, int i) { return first + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2; }

DEVICE void loadAdjustments(const Args &a, Index batch, Index head, Index query, Index key,
                            StepAdjustments &adjustments) {
  UNROLL for (int r = 0; r < 2 * SLABS; ++r) {
    UNROLL for (int i = 0; i < WARP_KEYS / 4; i += TOGETHER) {
      const Index its = keyOf(key, i);
      adjustments[r][i / TOGETHER].load(a, batch, head, min(queryOf(query, r), QUERIES - 1),
                                        KEYS % STEP_KEYS == 0 ? its : min(its, KEYS - TOGETHER));
    }
  }
}

/// Biases and masks the scores of a warp's queries, from `query` on, against its keys, from `key`
/// on.
DEVICE void adjust(Running::Scores &scores, const StepAdjustments &adjustments, Index query,
                   Index key, Index length) {
  const auto eachScore = [&](auto visit) {
    UNROLL for (int r = 0; r < 2 * SLABS; ++r) {
      UNROLL for (int i = 0; i < WARP_KEYS / 4; ++i) {
        visit(scores[r / 2][i / 2][r % 2 * 2 + i % 2], r, i);
      }
    }
  };
  if constexpr (!SCALES_LATE)
    eachScore([&](f32 &x, int r, int i) {
      x = adjustments[r][i / TOGETHER].score(x, i % TOGETHER, queryOf(query, r), keyOf(key, i),
                                             length);
    });
  const Index last = key + WARP_KEYS - 1;
  if (((HAS_LENGTHS || KEYS % WARP_KEYS != 0) && last >= length) ||
      (SKIPS_FUTURE && isFuture(query, last, length)))
    eachScore([&](f32 &x, int r, int i) {
      if (keyOf(key, i) >= length ||
          (SKIPS_FUTURE && isFuture(queryOf(query, r), keyOf(key, i), length)))
        x = -infinity();
    });
}

/// Each warp leaves its rows in shared memory, with their greatest score and total weight in the
/// padding. The block then merges and finishes them.
DEVICE void finishBlock(const Args &a, const Running &running, u8 *memory, const Assignment &work) {
  auto &staged = *reinterpret_cast<f32(*)[KEY_WARPS][BLOCK_QUERIES][RESULT_PITCH]>(memory);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  UNROLL for (int r = 0; r < 2 * SLABS; ++r) {
    f32 *row = staged[warp / QUERY_WARPS][warp % QUERY_WARPS * SLABS * 16 + r * 8 + lane / 4];
    UNROLL for (int j = 0; j < PADDED_COLUMNS / 8; ++j) {
      const f32 pair[2] = {running.sums[r / 2][j][r % 2 * 2],
                           running.sums[r / 2][j][r % 2 * 2 + 1]};
      write(row + j * 8 + lane % 4 * 2, pair);
    }
    const f32 pair[2] = {running.greatest[r], totalOfRow(running.total[r])};
    if (lane % 4 == 0)
      write(row + PADDED_COLUMNS, pair);
  }
  __syncthreads();

  UNROLL for (int base = 0; base < BLOCK_QUERIES * COLUMNS; base += THREADS * WIDTH) {
    const Index at = base + threadIdx.x * WIDTH, query = at / COLUMNS, column = at % COLUMNS;
    if (query >= BLOCK_QUERIES || work.firstQuery + query >= QUERIES)
      break;
    f32 greatest = -infinity(), total = 0, values[WIDTH] = {};
    UNROLL for (int part = 0; part < KEY_WARPS; ++part) {
      greatest = fmaxf(greatest, staged[part][query][PADDED_COLUMNS]);
    }
    UNROLL for (int part = 0; part < KEY_WARPS; ++part) {
      const f32 *row = staged[part][query];
      const f32 share =
          KEY_WARPS == 1 ? 1 : weightOf((row[PADDED_COLUMNS] - finiteOrZero(greatest)) * UNIT);
      const auto partial = loadPack<WIDTH>(row + column);
      total = fmaf(share, row[PADDED_COLUMNS + 1], total);
      UNROLL for (int i = 0; i < WIDTH; ++i) {
        values[i] = fmaf(guarded(share), partial[i], values[i]);
      }
    }
    const Index row = (work.batch * QUERIES + work.firstQuery + query) * HEADS + work.head;
    if constexpr (PARTS > 1) {
      keepPart(a, row, work.part, column, values, SCALES_LATE ? greatest * f32(SCALE) : greatest,
               total);
      continue;
    }
    const f32 scale = normaliserOf(total);
    UNROLL for (int i = 0; i < WIDTH; ++i) { values[i] *= scale; }
    finish(a, row, column, values, fetch(a, row, column));
  }
}
