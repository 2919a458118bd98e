// What the two kernels of attention's gradient share. With weights P = softmax(scores), g the
// cotangent and delta the sum of g * result in each row:
//
//   dS = P * (g v' - delta)      dq = SCALE * dS k      dk = SCALE * dS' q      dv = P' g
//
// A block owns OWN_ROWS queries in the first kernel, and as many keys in the second. It streams the
// other side past them, 64 rows a step, so nothing is summed across blocks. The first kernel runs
// the softmax again, and leaves its statistics for the second: for each 64 queries of a head, 64
// shifts, 64 factors and 64 deltas.

constexpr int OWN_ROWS = THREADS / 2, OWN_PANEL = OWN_ROWS * 128;
constexpr int DEPTH_PANELS = (DEPTH + 63) / 64, VALUE_PANELS = (VALUES + 63) / 64;
constexpr int STATISTICS = (DEPTH_PANELS + VALUE_PANELS) * TEAM_PANEL,
              STAGE_BYTES = STATISTICS + 1024;
constexpr Index QUERY_STEPS = (QUERIES + 63) / 64, REPEATS = HEADS / GROUPS;
/// With nothing to add, the scale rides on the multiply that exp2 needs anyway.
constexpr bool SCALES_LATE = !BIASED && !HIDES && SCALE > 0;
constexpr f32 UNIT = SCALES_LATE ? f32(SCALE * 1.4426950408889634) : LOG2_E;

/// The map of shared memory. Both sides have a tile of DEPTH columns, and then one of VALUES.
struct Shared {
  u32 base;

  DEVICE u32 ownDepth() const { return base; }
  DEVICE u32 ownValues() const { return base + DEPTH_PANELS * OWN_PANEL; }
  DEVICE u32 depth(int stage) const {
    return ownValues() + VALUE_PANELS * OWN_PANEL + stage * STAGE_BYTES;
  }
  DEVICE u32 values(int stage) const { return depth(stage) + DEPTH_PANELS * TEAM_PANEL; }

  DEVICE void startProducts(int team, int stage, f32 (&scores)[8][4], f32 (&slopes)[8][4]) const {
    startScores<DEPTH>(scores, ownDepth() + team * TEAM_PANEL, OWN_PANEL, depth(stage));
    startScores<VALUES>(slopes, ownValues() + team * TEAM_PANEL, OWN_PANEL, values(stage));
  }
};

/// A thread's row r, 0 or 1, among the block's, and the column of its i-th element in that row.
DEVICE int rowOf(int r) { return threadIdx.x / 32 * 16 + r * 8 + threadIdx.x % 32 / 4; }
DEVICE int columnOf(int i) { return i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2; }
template <int Groups> DEVICE f32 &at(f32 (&tile)[Groups][4], int r, int i) {
  return tile[i / 2][r * 2 + i % 2];
}

DEVICE f32 sumInRow(f32 x) {
  x += shuffleXor(x, 1);
  return x + shuffleXor(x, 2);
}

DEVICE void narrowAll(u32 (&pairs)[16], const f32 (&tile)[8][4]) {
  UNROLL for (int i = 0; i < 16; ++i) {
    pairs[i] = narrowPair<Element>(tile[i / 2][i % 2 * 2], tile[i / 2][i % 2 * 2 + 1]);
  }
}

/// Turns a product into a score. Returns whether the score depends on the product.
DEVICE bool adjust(f32 &x, const Args &a, Index batch, Index head, Index query, Index key) {
  if constexpr (SCALES_LATE)
    return true;
  Adjustments<1> adjustments;
  adjustments.load(a, batch, head, QUERIES % 128 == 0 ? query : min(query, QUERIES - 1),
                   KEYS % 128 == 0 ? key : min(key, KEYS - 1));
  x = adjustments.score(x, 0, query, key, KEYS);
  return !HIDES || ADDS_FILL || adjustments.sees(0, query, key, KEYS);
}

/// Writes a thread's part of row r, which starts at `to`.
template <Index Used, int Groups>
DEVICE void writeRow(const Element *to, f32 (&sums)[Groups][4], int r, f32 factor) {
  UNROLL for (int i = 0; i < Used / 4; i += 2) {
    const f32 pair[2] = {at(sums, r, i) * factor, at(sums, r, i + 1) * factor};
    write(const_cast<Element *>(to) + columnOf(i), pair);
  }
}
