// What wgmma.cuh does when it is EMULATED: a product of f32, by the limbs of limbs.cuh. The ring
// holds the operands as f32, 32 terms a step, so neither needs to be a constant.
//
// A warpgroup of splitters writes the limbs of the right operand to one of two slots in shared
// memory. Each limb has a panel with rows of 128 bytes, and a slot is one half of every row. A team
// splits its own rows of the left operand in registers.

static_assert(SLABS == 1 && !PAIRED);
constexpr int LIMB_PANEL = TILE_N * 128;

/// The slot of a block's n-th step, counted over all its tiles.
struct Slot {
  const Shared &shared;
  u32 n;

  DEVICE u32 panel(int limb) const { return shared.left(STAGES) + limb * LIMB_PANEL; }
  DEVICE int firstChunk() const { return n % 2 * 4; }
  DEVICE u32 full() const { return shared.received() + 8 + n % 2 * 8; }
  DEVICE u32 empty() const { return full() + 16; }
  DEVICE u32 parity() const { return n / 2 % 2; }
};

DEVICE void initSlots(const Shared &shared) {
  UNROLL for (u32 n = 0; n < 2; ++n) {
    initBarrier(Slot{shared, n}.full(), SPLITTER_WARPS);
    initBarrier(Slot{shared, n}.empty(), TEAM_WARPS);
  }
}

DEVICE void splitRight(const Shared &shared) {
  shrinkRegisters<SPLITTER_REGISTERS>();
  awaitOtherSplits();
  // A thread takes 8 terms of a row in each pass.
  constexpr int PASSES = (TILE_N + 31) / 32;
  const int lane = threadIdx.x % 32, top = threadIdx.x / 32 % 4 * 8, chunk = lane / 8;
  const auto hasRow = [&](int pass) { return TILE_N % 32 == 0 || pass * 32 + top < TILE_N; };
  const u32 tiles = (TILES - blockIdx.x / SPLITS + STRIDE - 1) / STRIDE;
  Cursor cursor(0);
#pragma unroll 1
  for (Slot slot{shared, 0}; slot.n < tiles * stepsInTile(); ++slot.n, cursor.advance()) {
    const auto rowAt = [&](u32 address, int pass, int its) {
      return shared.memory + (address - shared.base) + pass * 32 * 128 +
             chunkAt(top + lane % 8, its);
    };
    await(shared.full(cursor.stage), cursor.parity);
    Pack<f32, 4> values[PASSES][2];
    UNROLL for (int i = 0; i < 2 * PASSES; ++i) {
      if (hasRow(i / 2))
        values[i / 2][i % 2] = loadPack<4>(
            reinterpret_cast<f32 *>(rowAt(shared.right(cursor.stage), i / 2, 2 * chunk + i % 2)));
    }
    await(slot.empty(), slot.parity() ^ 1);
    UNROLL for (int pass = 0; pass < PASSES; ++pass) {
      if (!hasRow(pass))
        break;
      Limbs<4> limbs;
      UNROLL for (int i = 0; i < 4; ++i) { limbs.split(i, values[pass][0][i], values[pass][1][i]); }
      UNROLL for (int limb = 0; limb < LIMBS; ++limb) {
        const u32(&words)[4] = limbs.words[limb];
        *reinterpret_cast<uint4 *>(rowAt(slot.panel(limb), pass, slot.firstChunk() + chunk)) = {
            words[0], words[1], words[2], words[3]};
      }
    }
    publishToTensorCores();
    __syncwarp();
    if (lane == 0)
      arrive(slot.full());
    release(shared, cursor.stage);
  }
}

/// Splits a warp's 16 rows of a step.
DEVICE Limbs<8> splitLeft(const Shared &shared, const Cursor &cursor, int group) {
  const int lane = threadIdx.x % 32;
  const int row = group * 64 + threadIdx.x / 32 % 4 * 16 + lane / 16 * 8 + lane % 8;
  await(shared.full(cursor.stage), cursor.parity);
  Limbs<8> limbs;
  UNROLL for (int i = 0; i < 4; ++i) {
    limbs.load(2 * i, shared.left(cursor.stage) + chunkAt(row, 2 * i + lane / 8 % 2));
  }
  pin(limbs.words);
  return limbs;
}

/// This block's terms of one result, in plain f32.
DEVICE f32 plainSum(const Args &a, Index batch, Index m, Index n) {
  const auto firstTerm = [](Index step) {
    return step / STEPS_PER_TAP * DEPTH + step % STEPS_PER_TAP * STEP;
  };
  const Index end = firstTerm(firstStep(blockIdx.x % SPLITS + 1));
  Index row, at;
  rhsRow(a, batch, n, row);
  f32 sum = 0;
#pragma unroll 1
  for (Index k = firstTerm(firstStep(blockIdx.x % SPLITS)); k < end && sum == sum; k += 4) {
    const auto w = read<4>(a.w, row, k);
    const auto x = lhsAt(a, batch, m, k, at) ? loadPack<4>(a.x.data + at) : Pack<f32, 4>{};
    UNROLL for (int i = 0; i < 4; ++i) { sum = fmaf(x[i], w[i], sum); }
  }
  return sum;
}

DEVICE void redoUnlessFinite(const Args &a, const Tile &tile, int group, f32 (&sums)[TILE_N / 2]) {
  f32 checks[4] = {};
  UNROLL for (int i = 0; i < TILE_N / 2; ++i) {
    checks[i % 4] = checkFinite(checks[i % 4], sums[i]);
  }
  if (checks[0] + checks[1] + checks[2] + checks[3] == 0)
    return;
  u64 left = 0;
  UNROLL for (int i = 0; i < TILE_N / 2; ++i) { left |= u64(checkFinite(0, sums[i]) != 0) << i; }
  constexpr int RUN = DEALT ? WIDTH : 2;
#pragma unroll 1
  for (; left != 0; left &= left - 1) {
    const int which = __ffsll(left) - 1, inRow = which / 4 * 2 + which % 2, lane = threadIdx.x % 32;
    const Index m = tile.m + group * 64 + threadIdx.x / 32 % 4 * 16 + which / 2 % 2 * 8 + lane / 4;
    const Index n = tile.n + (inRow / RUN * 4 + lane % 4) * RUN + inRow % RUN;
    const f32 sum = m < M && n < N ? plainSum(a, tile.batch, m, n) : 0;
    UNROLL for (int i = 0; i < TILE_N / 2; ++i) { sums[i] = i == which ? sum : sums[i]; }
  }
}

DEVICE void emulateTile(const Args &a, const Shared &shared, u32 round, int group, Sums &sums) {
  const int steps = stepsInTile();
  Cursor cursor(round * STEPS);
  Slot slot{shared, round * STEPS};
  UNROLL for (int i = 0; i < TILE_N / 2; ++i) { sums[0][i] = 0; }
  if constexpr (TEAMS == 2)
    await(shared.turn(round % 2), (round + 1) / 2 % 2 ^ 1);
  // Two groups take turns on the tensor cores, so that one adds and splits as the other multiplies.
  constexpr bool ALTERNATES = GROUPS == 2;
  if (ALTERNATES && round == 0 && group == 1)
    passTurn(0);
  Limbs<8> left = splitLeft(shared, cursor, group);
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ++slot.n) {
    await(slot.full(), slot.parity());
    if constexpr (ALTERNATES)
      takeTurn(group);
    f32 products[1][TILE_N / 2];
    const u64 right = matrixAt(slot.panel(0)) + slot.firstChunk();
    beginMultiplies();
    UNROLL for (int i = 0; i < 2 * LIMB_PRODUCTS; ++i) {
      multiplyHeld(products[0], left.words[leftLimb(i / 2)] + i % 2 * 4,
                   right + rightLimb(i / 2) * (LIMB_PANEL / 16) + i % 2 * 2, i > 0);
    }
    commitMultiplies();
    if constexpr (ALTERNATES)
      passTurn(group ^ 1);
    if (TEAMS == 2 && step + 1 == steps && threadIdx.x % 32 == 0)
      arrive(shared.turn(round % 2 ^ 1));
    const int stage = cursor.stage;
    cursor.advance();
    Limbs<8> next;
    if (step + 1 < steps)
      next = splitLeft(shared, cursor, group);
    awaitMultiplies<0>();
    pin(products);
    if (threadIdx.x % 32 == 0)
      arrive(slot.empty());
    // An arrival can overtake the reads before it, so the stage is kept until they have been used.
    release(shared, stage);
    UNROLL for (int i = 0; i < TILE_N / 2; ++i) {
      sums[0][i] = addLimbProducts(sums[0][i], products[0][i]);
    }
    left = next;
    pin(left.words);
  }
  redoUnlessFinite(a, tileAt(blockIdx.x / SPLITS + round * STRIDE), group, sums[0]);
}
