// A product on Hopper. One thread, the producer, has TMA fill a ring of STAGES steps, each 128
// bytes of K. A team of GROUPS warpgroups multiplies a tile and runs its epilogue. A block stays
// for tile after tile; with two TEAMS, one multiplies while the other finishes.
//
// With SPLITS above 1, a cluster of that many blocks shares one tile's steps. Each block then owns
// some rows, and the others copy their sums for those rows to its shared memory.
//
// If PAIRED, a cluster of two blocks takes two tiles, one above the other. Each loads half of the
// right operand for both.
//
// If BACKWARDS, the last tiles are taken first.
//
// An operand that is TURNED lies along M or N. A step of it is panels of 64 of those by 64 of K.
//
// Operands may be codes of 8 bits. The tensor cores keep only 14 bits of a sum of such floats, so a
// kernel that PROMOTES adds up its steps itself, in f32.
//
// If EMULATED, the operands are f32, and bf16x6.cuh multiplies them.
//
// A kernel may have a second product, as FuseProducts.hpp describes. The steps of an addend follow
// the first product's. With a gate there are two SIDES, each TILE_N columns of a tile's sums.

constexpr int STEP = 128 / sizeof(Element), STEPS_PER_TAP = (DEPTH + STEP - 1) / STEP;
constexpr int ADDEND_STEPS_PER_TAP = (ADDEND_DEPTH + STEP - 1) / STEP;
constexpr int OWN_STEPS = TAPS * STEPS_PER_TAP,
              STEPS = OWN_STEPS + ADDEND_TAPS * ADDEND_STEPS_PER_TAP;
constexpr int TEAM_WARPS = 4 * GROUPS, SLABS = TILE_M / 64 / GROUPS;
constexpr int STAGE_BYTES = (TILE_M + SIDES * TILE_N) * 128;
/// The tiles that are worked on at once.
constexpr Index STRIDE = BLOCKS / SPLITS;

/// The map of shared memory.
struct Shared {
  u8 *memory;
  u32 base;

  static constexpr int STAGING = STAGES * STAGE_BYTES + LIMB_BYTES;
  static constexpr int BARRIERS = STAGING + STAGING_BYTES;
  DEVICE u32 left(int stage) const { return base + stage * STAGE_BYTES; }
  DEVICE u32 right(int stage) const { return left(stage) + TILE_M * 128; }
  DEVICE Value *staging() const { return reinterpret_cast<Value *>(memory + STAGING); }
  DEVICE u32 full(int stage) const { return base + BARRIERS + 8 * stage; }
  DEVICE u32 empty(int stage) const { return full(STAGES + stage); }
  DEVICE u32 turn(int team) const { return full(2 * STAGES + team); }
  DEVICE u32 received() const { return full(2 * STAGES + 2); }
};

/// A place in the ring.
struct Cursor {
  int stage;
  u32 parity;

  DEVICE explicit Cursor(u32 steps) : stage(steps % STAGES), parity(steps / STAGES % 2) {}
  DEVICE void advance() {
    if (++stage == STAGES) {
      stage = 0;
      parity ^= 1;
    }
  }
};

DEVICE int firstStep(int rank) { return rank * STEPS / SPLITS; }

/// This block's share.
DEVICE int stepsInTile() {
  const int rank = blockIdx.x % SPLITS;
  return STEPS % SPLITS == 0 ? STEPS / SPLITS : firstStep(rank + 1) - firstStep(rank);
}

DEVICE Tile tileAt(Index index) {
  if constexpr (BACKWARDS)
    index = TILES - 1 - index;
  const Index pair = index / 2;
  return Tile(PAIRED && !DOWN_FIRST ? (pair / TILES_N * 2 + index % 2) * TILES_N + pair % TILES_N
                                    : index);
}

/// With SPLITS, waits until the other blocks have set up their barriers. Each warp does so before
/// it waits for another's work, because racecheck holds all of a block here until its last warp
/// comes.
DEVICE void awaitOtherSplits() {
  if constexpr (SPLITS > 1)
    awaitCluster();
}

/// The tensor maps of the first product and the second. With one product, they are the same.
struct Maps {
  const TensorMap &lhs, &rhs, &secondLhs, &secondRhs;
};

/// What a step reads of which product.
struct Place {
  bool isAddend;
  u32 step, tap, k;

  DEVICE explicit Place(u32 ofAll)
      : isAddend(ADDEND_TAPS > 0 && ofAll >= OWN_STEPS), step(isAddend ? ofAll - OWN_STEPS : ofAll),
        tap(isAddend ? (ADDEND_TAPS > 1 ? step / ADDEND_STEPS_PER_TAP : 0)
                     : (TAPS > 1 ? step / STEPS_PER_TAP : 0)),
        k((step - tap * (isAddend ? ADDEND_STEPS_PER_TAP : STEPS_PER_TAP)) * STEP) {}
};

/// The right operand's rows are loaded in two halves for a pair of blocks, and for two sides.
constexpr int RIGHT_BOXES = PAIRED ? 2 : SIDES, BOX_ROWS = SIDES * TILE_N / RIGHT_BOXES;

/// Whether the few blocks that need a box of weights all read it at about the same time.
constexpr bool READS_RIGHT_ONCE = RHS_IS_WEIGHT && TILES <= STRIDE && TILES_M <= 4;

/// Where such a box begins, and in which tensor map.
struct RightBox {
  static constexpr int RANK = DEALT ? 5 : 3;
  const TensorMap &map;
  int x, y, z;

  // A convolution has taps, and a matmul batches, but neither has both.
  DEVICE RightBox(const Maps &maps, const Tile &tile, const Place &place, int which)
      : map(place.isAddend || (SIDES == 2 && which == 1) ? maps.secondRhs : maps.rhs),
        x(DEALT ? place.step * STEP : place.k),
        y(DEALT ? 0 : place.tap + (RHS_HAS_BATCH ? int(tile.batch) : 0)),
        z((tile.n + (SIDES == 2 ? 0 : which * BOX_ROWS)) / (DEALT ? 4 * WIDTH : 1)) {}
};

/// Weights that a later kernel reads. Each block brings its share into the L2 cache.
struct Prefetch {
  const u8 *data;
  u64 bytes;

  DEVICE void start() const {
    const u32 share = u32(bytes) / BLOCKS / 128 * 128;
    if (share > 0)
      prefetchBytes(data + blockIdx.x * share, share);
  }
};

/// A warp calls this, of which one thread does nearly all.
DEVICE void produce(const Shared &shared, const Maps &maps, const Prefetch &next) {
  const int first = firstStep(blockIdx.x % SPLITS), end = first + stepsInTile();
  const auto loadLeft = [&](const Tile &tile, int step, int stage) {
    const Place place(step);
    if (place.isAddend)
      loadAddendLhs(shared.left(stage), maps.secondLhs, shared.full(stage), tile, place.tap,
                    place.k);
    else
      loadLhs(shared.left(stage), maps.lhs, shared.full(stage), tile, place.tap, place.k);
  };
  const auto loadRight = [&](const Tile &tile, int step, int stage) {
    arriveExpecting(shared.full(stage), STAGE_BYTES);
    UNROLL for (int side = 0; side < (PAIRED ? 1 : SIDES); ++side) {
      const int which = PAIRED ? blockIdx.x % 2 : side;
      const RightBox box(maps, tile, Place(step), which);
      const u32 to = shared.right(stage) + which * BOX_ROWS * 128;
      if constexpr (RHS_IS_TURNED) {
        UNROLL for (int n = 0; n < BOX_ROWS; n += 64) {
          loadRhsPanel(to + n * 128, box.map, shared.full(stage), tile, box.z + n,
                       tile.firstK() + box.x);
        }
      } else {
        loadBox<PAIRED, RightBox::RANK, READS_RIGHT_ONCE>(to, box.map, shared.full(stage), box.x,
                                                          box.y, box.z);
      }
    }
  };

  // While the kernel before still runs, weights fill the ring, and the rest of them go to L2.
  const Tile opening = tileAt(blockIdx.x / SPLITS);
  const int early = RHS_IS_WEIGHT ? min(STAGES, stepsInTile()) : 0;
  if (isElected()) {
#pragma unroll 1
    for (int stage = 0; stage < early; ++stage)
      loadRight(opening, first + stage, stage);
    if constexpr (RHS_IS_WEIGHT && TILES <= STRIDE && !PAIRED && !RHS_IS_TURNED) {
#pragma unroll 1
      for (int step = first + early + opening.m / TILE_M; step < end; step += TILES_M) {
        UNROLL for (int side = 0; side < SIDES; ++side) {
          const RightBox box(maps, opening, Place(step), side);
          prefetchBox<RightBox::RANK>(box.map, box.x, box.y, box.z);
        }
      }
    }
  }
  awaitInputs();
  // Each thread works out the coordinates of one step, which would be slow one after another.
  if (const int stage = threadIdx.x % 32; stage < early)
    loadLeft(opening, first + stage, stage);
  __syncwarp();
  awaitOtherSplits();
  if (!isElected())
    return;

  Cursor cursor(early);
  int step = first + early;
#pragma unroll 1
  for (Index index = blockIdx.x / SPLITS; index < TILES; index += STRIDE, step = first) {
    const Tile tile = tileAt(index);
#pragma unroll 1
    for (; step < end; ++step, cursor.advance()) {
      await(shared.empty(cursor.stage), cursor.parity ^ 1);
      loadRight(tile, step, cursor.stage);
      loadLeft(tile, step, cursor.stage);
    }
  }
  // Any sooner, this would hold up the block's own loads.
  next.start();
}

using Sums = Value[SLABS][SIDES * TILE_N / 2];

DEVICE void release(const Shared &shared, int stage) {
  if (PAIRED && threadIdx.x % 32 < 2)
    arriveInBlock(shared.empty(stage), threadIdx.x % 32);
  if (!PAIRED && threadIdx.x % 32 == 0)
    arrive(shared.empty(stage));
}

/// While one warpgroup adds up a step, the tensor cores work for the other.
DEVICE void multiplyPromoting(const Shared &shared, Cursor cursor, int steps, int group,
                              Sums &sums) {
  Value partial[1][TILE_N / 2];
  UNROLL for (int i = 0; i < SLABS * TILE_N / 2; ++i) { sums[i % SLABS][i / SLABS] = 0; }
#pragma unroll 1
  for (int step = 0; step < steps; ++step, cursor.advance()) {
    const u64 left = matrixAt(shared.left(cursor.stage) + group * SLABS * 64 * 128);
    const u64 right = matrixAt(shared.right(cursor.stage));
    await(shared.full(cursor.stage), cursor.parity);
    UNROLL for (int slab = 0; slab < SLABS; ++slab) {
      pin(partial);
      beginMultiplies();
      UNROLL for (int slice = 0; slice < 4; ++slice) {
        multiply(partial[0], left + slab * 512 + slice * 2, right + slice * 2, slice > 0);
      }
      commitMultiplies();
      awaitMultiplies<0>();
      pin(partial);
      if (REUSES_STAGES && slab + 1 == SLABS)
        release(shared, cursor.stage);
      UNROLL for (int i = 0; i < TILE_N / 2; ++i) { sums[slab][i] += partial[0][i]; }
      pin(sums);
    }
  }
}

// bf16x6.cuh has these. Its splitters are the warps between the teams and the producer.
constexpr int SPLITTER_WARPS = EMULATED ? 4 : 0;
__device__ void initSlots(const Shared &shared);
__device__ void splitRight(const Shared &shared);
__device__ void emulateTile(const Args &a, const Shared &shared, u32 round, int group, Sums &sums);

/// The multiplies of a small tile are too short to cover the work of a loop between its steps.
constexpr bool UNROLLS = TILES <= STRIDE && STEPS % SPLITS == 0 && STEPS / SPLITS <= 24 &&
                         TILE_M * SIDES * TILE_N <= 64 * 128;

/// Multiplies this block's steps of its tile number `round`.
DEVICE void multiplyTile(const Args &a, const Shared &shared, u32 round, int group, Sums &sums) {
  if constexpr (EMULATED)
    return emulateTile(a, shared, round, group, sums);
  const int steps = stepsInTile();
  Cursor cursor(TILES <= STRIDE ? 0 : round * STEPS);
  if constexpr (PROMOTES)
    return multiplyPromoting(shared, cursor, steps, group, sums);
  int previous = 0;
  if constexpr (TEAMS == 2)
    await(shared.turn(round % 2), (round + 1) / 2 % 2 ^ 1);
  const u64 firstLeft = matrixAt(shared.left(0) + group * SLABS * 64 * 128);
  const u64 firstRight =
      RHS_IS_TURNED ? turnedMatrixAt(shared.right(0)) : matrixAt(shared.right(0));
#pragma unroll(UNROLLS ? STEPS / SPLITS : 1)
  for (int step = 0; step < steps; ++step, previous = cursor.stage, cursor.advance()) {
    const u64 left = firstLeft + u32(cursor.stage * (STAGE_BYTES / 16));
    const u64 right = firstRight + u32(cursor.stage * (STAGE_BYTES / 16));
    await(shared.full(cursor.stage), cursor.parity);
    beginMultiplies();
    UNROLL for (int slice = 0; slice < 4; ++slice) {
      UNROLL for (int slab = 0; slab < SLABS; ++slab) {
        multiply(sums[slab], left + slab * 512 + slice * (LHS_IS_TURNED ? 128 : 2),
                 right + slice * (RHS_IS_TURNED ? 128 : 2), step + slice > 0);
      }
    }
    commitMultiplies();
    if constexpr (REUSES_STAGES) {
      awaitMultiplies<1>();
      if (step > 0)
        release(shared, previous);
    }
  }
  if (TEAMS == 2 && threadIdx.x % 32 == 0)
    arrive(shared.turn(round % 2 ^ 1));
  awaitMultiplies<0>();
  pin(sums);
  if constexpr (REUSES_STAGES)
    release(shared, previous);
}

/// Runs the body on WIDTH sums, and those of a gate. With a folded norm, all threads of a warp must
/// call it.
DEVICE void finishPack(const Args &a, const Tile &tile, int row, int column, const Value *sums,
                       const Value *gate, const Extras &extras, RowNorm norm) {
  constexpr int ANCHORS = READS_MOMENTS ? SIDES + 2 : SIDES;
  Value anchors[ANCHORS * WIDTH];
  UNROLL for (int i = 0; i < WIDTH; ++i) {
    anchors[i] = sums[i];
    if constexpr (READS_MOMENTS) {
      anchors[WIDTH + i] = norm.mean;
      anchors[2 * WIDTH + i] = norm.scale;
    }
    if constexpr (SIDES == 2)
      anchors[(ANCHORS - 1) * WIDTH + i] = gate[i];
  }
  writeMoments(a, tile, row, column, tile.finishAt(a, row, column, anchors, extras));
}

// A warp finishes a unit, 8 rows of SPAN columns, at a time, and a thread WIDTH neighbours. If the
// right operand's rows were DEALT, it holds those already. Otherwise it holds pairs of columns, and
// the warp passes them through shared memory.
constexpr int SPAN = TILE_N % 64 == 0 ? 64 : TILE_N % 32 == 0 ? 32 : 16, SPANS = TILE_N / SPAN;
constexpr int UNITS = 2 * SLABS * SPANS, PASSES = (8 * SPAN / WIDTH + 31) / 32;
constexpr int UNUSED_REGISTERS =
    REGISTERS - int(sizeof(Sums)) / 4 - (PROMOTES ? TILE_N / 2 : 0) - 60;
constexpr int SPARE_REGISTERS = UNUSED_REGISTERS < 64 ? UNUSED_REGISTERS : 64;
constexpr int unitsAfforded(int registers, int bytes) {
  return registers * 4 / (PASSES * (bytes < 4 ? 4 : bytes));
}
/// If the extras of a whole tile do not fit in registers, those that all rows share, such as a
/// bias, are read once by each warp and kept in its part of the staging memory.
constexpr int COLUMN_PACKS = TILE_N / WIDTH, HELD_PACKS = (COLUMN_PACKS + 31) / 32;
constexpr bool STAGES_COLUMNS = DEALT && sizeof(ColumnExtras) > 1 &&
                                sizeof(ColumnExtras) * COLUMN_PACKS <= 8 * 72 * 4 &&
                                unitsAfforded(SPARE_REGISTERS, sizeof(Extras)) < UNITS;
/// The units whose extras are in flight.
constexpr int AFFORDED =
    STAGES_COLUMNS ? unitsAfforded(SPARE_REGISTERS - HELD_PACKS * int(sizeof(ColumnExtras)) / 4,
                                   ROW_EXTRA_BYTES)
                   : unitsAfforded(SPARE_REGISTERS, sizeof(Extras));
constexpr int AHEAD = AFFORDED < 1 ? 1 : AFFORDED < UNITS ? AFFORDED : UNITS;

DEVICE int stagedAt(int row, int column) { return row * 72 + (column ^ (column / 32 * 4)); }

/// Which of a unit's elements, in row-major order, a thread starts at.
DEVICE int slotOf(int pass) {
  const int lane = threadIdx.x % 32;
  return DEALT ? lane / 4 * SPAN + (pass * 4 + lane % 4) * WIDTH : (pass * 32 + lane) * WIDTH;
}

/// `sums` has the unit's pairs, 4 apart.
DEVICE void takeUnit(const Value *sums, Value *staging, Value (&values)[PASSES][WIDTH]) {
  if constexpr (DEALT) {
    UNROLL for (int at = 0; at < PASSES * WIDTH; ++at) {
      values[at / WIDTH][at % WIDTH] = sums[at / 2 * 4 + at % 2];
    }
  } else {
    const int lane = threadIdx.x % 32;
    UNROLL for (int j = 0; j < SPAN / 8; ++j) {
      const Value pair[2] = {sums[j * 4], sums[j * 4 + 1]};
      write(staging + stagedAt(lane / 4, j * 8 + lane % 4 * 2), pair);
    }
    __syncwarp();
    constexpr int PIECE = WIDTH < 4 ? WIDTH : 4;
    UNROLL for (int at = 0; at < PASSES * WIDTH; at += PIECE) {
      const int slot = slotOf(at / WIDTH) + at % WIDTH;
      const auto piece = loadPack<PIECE>(staging + stagedAt(slot / SPAN % 8, slot % SPAN));
      UNROLL for (int i = 0; i < PIECE; ++i) { values[at / WIDTH][at % WIDTH + i] = piece[i]; }
    }
    __syncwarp();
  }
}

DEVICE void runWholeTiles(const Args &a, const Shared &shared, int warp) {
  const int group = warp / 4 % GROUPS, top = group * SLABS * 64 + warp % 4 * 16;
  const auto rowOf = [&](int unit, int pass) {
    return top + unit % (2 * SLABS) / 2 * 64 + unit % 2 * 8 + slotOf(pass) / SPAN % 8;
  };
  const auto columnOf = [&](int unit, int pass) {
    return unit / (2 * SLABS) * SPAN + slotOf(pass) % SPAN;
  };

  Value *const staging = shared.staging() + warp * 8 * 72;
  ColumnExtras *const columns = reinterpret_cast<ColumnExtras *>(staging);
  const auto heldPack = [&](int i) { return (i * 32 + int(threadIdx.x % 32)) % COLUMN_PACKS; };

  Sums sums;
#pragma unroll 1
  for (u32 round = warp / TEAM_WARPS; blockIdx.x + round * STRIDE < TILES; round += TEAMS) {
    const Tile tile = tileAt(blockIdx.x + round * STRIDE);
    // Only a kernel whose rows are DEALT reads moments, so a thread has one row in each unit.
    RowPieces pieces[2 * SLABS];
    UNROLL for (int unit = 0; unit < 2 * SLABS; ++unit) {
      pieces[unit].fetch(a, tile, rowOf(unit, 0));
    }
    Extras extras[AHEAD][PASSES];
    const auto fetchUnit = [&](int unit) {
      UNROLL for (int pass = 0; pass < PASSES; ++pass) {
        extras[unit % AHEAD][pass] = tile.fetchAt(a, rowOf(unit, pass), columnOf(unit, pass));
      }
    };
    UNROLL for (int unit = 0; unit < AHEAD; ++unit) { fetchUnit(unit); }
    ColumnExtras held[HELD_PACKS];
    UNROLL for (int i = 0; STAGES_COLUMNS && i < HELD_PACKS; ++i) {
      held[i] = tile.fetchAt(a, 0, heldPack(i) * WIDTH);
    }
    multiplyTile(a, shared, round, group, sums);

    RowNorm norms[2 * SLABS];
    UNROLL for (int unit = 0; unit < 2 * SLABS; ++unit) { norms[unit] = pieces[unit].merge(); }
    if constexpr (STAGES_COLUMNS) {
      __syncwarp();
      UNROLL for (int i = 0; i < HELD_PACKS; ++i) {
        if (i * 32 + threadIdx.x % 32 < COLUMN_PACKS)
          columns[heldPack(i)] = held[i];
      }
      __syncwarp();
    }
    UNROLL for (int unit = 0; unit < UNITS; ++unit) {
      Value values[SIDES][PASSES][WIDTH];
      UNROLL for (int side = 0; side < SIDES; ++side) {
        const int left = side * TILE_N + unit / (2 * SLABS) * SPAN;
        takeUnit(sums[unit / 2 % SLABS] + left / 2 + unit % 2 * 2, staging, values[side]);
      }
      UNROLL for (int pass = 0; pass < PASSES; ++pass) {
        Extras own = extras[unit % AHEAD][pass];
        if constexpr (STAGES_COLUMNS)
          own.loadColumns(columns[columnOf(unit, pass) / WIDTH]);
        if (8 * SPAN % (32 * WIDTH) == 0 || slotOf(pass) < 8 * SPAN)
          finishPack(a, tile, rowOf(unit, pass), columnOf(unit, pass), values[0][pass],
                     values[SIDES - 1][pass], own, norms[unit % (2 * SLABS)]);
      }
      if (unit + AHEAD < UNITS)
        fetchUnit(unit + AHEAD);
    }
    if constexpr (TILES <= STRIDE)
      break;
  }
}

/// wgmmarolled.cuh has this one.
__device__ void runRolledTiles(const Args &a, const Shared &shared, int warp);

constexpr int OWNED_ROWS = TILE_M / SPLITS;

/// Where a sum lies among rows that are sent or received. Of each 16 columns, a thread's two pairs
/// lie together. The swizzles keep stores and loads from meeting bank conflicts.
DEVICE u32 sentAt(u32 row, u32 column) {
  const u32 group = column / 16 ^ (TILE_N % 32 == 0 ? row % 2 : 0);
  const u32 chunk = column % 8 / 2 ^ (row * TILE_N + column) / 32 % 4;
  return row * TILE_N + group * 16 + chunk * 4 + column / 8 % 2 * 2 + column % 2;
}

/// Barriers 1 and 2 are bf16x6.cuh's.
DEVICE void meetInTeam() { asm volatile("bar.sync 3, %0;" ::"n"(32 * TEAM_WARPS) : "memory"); }

/// Takes each 8 rows of a warp's sums to the block that owns them. Between blocks the copy engine
/// is quicker than stores are, so rows that leave are first laid out in the ring, which is done
/// with.
DEVICE void sendSums(const Shared &shared, const Tile &tile, int warp, const Sums &sums) {
  const u32 lane = threadIdx.x % 32, rank = blockIdx.x % SPLITS;
  const auto eachHalf = [&](auto visit) {
    UNROLL for (int half = 0; half < 2 * SLABS; ++half) {
      const u32 top = (warp / 4 * SLABS + half / 2) * 64 + warp % 4 * 16 + half % 2 * 8;
      const u32 owner = top / OWNED_ROWS;
      const u32 received = Shared::STAGING + 4 * (rank * OWNED_ROWS + top % OWNED_ROWS) * TILE_N;
      visit(half, top, owner, received, owner == rank ? received : 4 * top * TILE_N);
    }
  };
  meetInTeam();
  eachHalf([&](int half, u32, u32, u32, u32 local) {
    UNROLL for (int j = 0; j < TILE_N / 16; ++j) {
      const Value *const own = sums[half / 2] + j * 8 + half % 2 * 2;
      const Value pairs[4] = {own[0], own[1], own[4], own[5]};
      write(reinterpret_cast<Value *>(shared.memory + local) +
                sentAt(lane / 4, j * 16 + lane % 4 * 2),
            pairs);
    }
  });
  publishToTensorCores();
  __syncwarp();
  if (!isElected())
    return;
  eachHalf([&](int, u32 top, u32 owner, u32 received, u32 local) {
    const int rows = min(8, int(M - tile.m) - int(top));
    if (owner != rank && rows > 0)
      copyToBlock(owner, shared.base + received, shared.base + local, 4 * rows * TILE_N,
                  shared.received());
  });
}

DEVICE void runSplitTile(const Args &a, const Shared &shared, int warp) {
  constexpr int TEAM = 32 * TEAM_WARPS, ROUNDS = (OWNED_ROWS * TILE_N / WIDTH + TEAM - 1) / TEAM;
  const Tile tile(blockIdx.x / SPLITS);
  const int rank = blockIdx.x % SPLITS;
  const auto slotOf = [&](int round) { return (round * TEAM + int(threadIdx.x)) * WIDTH; };
  const auto rowOf = [&](int round) { return slotOf(round) / TILE_N % OWNED_ROWS; };
  Extras extras[ROUNDS];
  RowPieces pieces[ROUNDS];
  UNROLL for (int round = 0; round < ROUNDS; ++round) {
    extras[round] = tile.fetchAt(a, rank * OWNED_ROWS + rowOf(round), slotOf(round) % TILE_N);
    pieces[round].fetch(a, tile, rank * OWNED_ROWS + rowOf(round));
  }
  Sums sums;
  multiplyTile(a, shared, 0, warp / 4 % GROUPS, sums);
  sendSums(shared, tile, warp, sums);
  __syncwarp();

  RowNorm norms[ROUNDS];
  UNROLL for (int round = 0; round < ROUNDS; ++round) { norms[round] = pieces[round].merge(); }
  // The block's own sums are stored, and then the others' have landed.
  meetInTeam();
  await(shared.received(), 0);
  arriveInCluster();
  UNROLL for (int round = 0; round < ROUNDS; ++round) {
    if (slotOf(round) >= OWNED_ROWS * TILE_N)
      break;
    const int column = slotOf(round) % TILE_N;
    constexpr int PIECE = WIDTH < 2 ? 1 : 2;
    Value values[WIDTH];
    UNROLL for (int at = 0; at < SPLITS * WIDTH; at += PIECE) {
      const int from = at / WIDTH, first = at % WIDTH;
      const auto piece = loadPack<PIECE>(shared.staging() + from * OWNED_ROWS * TILE_N +
                                         sentAt(rowOf(round), column + first));
      UNROLL for (int i = 0; i < PIECE; ++i) {
        values[first + i] = from == 0 ? piece[i] : do_add(values[first + i], piece[i]);
      }
    }
    finishPack(a, tile, rank * OWNED_ROWS + rowOf(round), column, values, values, extras[round],
               norms[round]);
  }
  // A block must outlast the copies out of its ring.
  awaitCluster();
}

DEVICE void initBarriers(const Shared &shared) {
  UNROLL for (int stage = 0; stage < STAGES; ++stage) {
    initBarrier(shared.full(stage), 1);
    initBarrier(shared.empty(stage), PAIRED ? 2 * TEAM_WARPS : TEAM_WARPS + SPLITTER_WARPS);
  }
  if constexpr (EMULATED)
    initSlots(shared);
  initBarrier(shared.turn(0), TEAM_WARPS);
  initBarrier(shared.turn(1), TEAM_WARPS);
  if constexpr (SPLITS > 1) {
    const int top = Tile(blockIdx.x / SPLITS).m + blockIdx.x % SPLITS * OWNED_ROWS;
    initBarrier(shared.received(), 1);
    arriveExpecting(shared.received(),
                    max(0, min(OWNED_ROWS, int(M) - top)) * (SPLITS - 1) * TILE_N * 4);
  }
  publishBarriers();
}

extern "C" __global__ void CLUSTER __launch_bounds__(THREADS, RESIDENTS)
    KERNEL(const Args a, const __grid_constant__ TensorMap lhs,
           const __grid_constant__ TensorMap rhs,
#if HAS_SECOND
           const __grid_constant__ TensorMap secondLhs, const __grid_constant__ TensorMap secondRhs,
#endif
           const Prefetch next) {
#if !HAS_SECOND
  const TensorMap &secondLhs = lhs, &secondRhs = rhs;
#endif
  extern __shared__ __align__(1024) u8 memory[];
  const Shared shared{memory, u32(__cvta_generic_to_shared(memory))};
  // The shuffle tells the compiler that a warp's threads agree.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const bool produces = warp == TEAMS * TEAM_WARPS + SPLITTER_WARPS;
  if (produces && isElected()) {
    prefetchMap(rhs);
    prefetchMap(lhs);
    if constexpr (HAS_SECOND)
      prefetchMap(secondRhs);
    if constexpr (ADDEND_TAPS > 0)
      prefetchMap(secondLhs);
    initBarriers(shared);
  }
  __syncthreads();
  if constexpr (SPLITS > 1 || PAIRED)
    arriveInCluster();
  if constexpr (PAIRED)
    awaitCluster();

  if (EMULATED && warp / 4 == TEAMS * GROUPS) {
    if constexpr (EMULATED)
      splitRight(shared);
  } else if (warp >= TEAMS * TEAM_WARPS) {
    if constexpr (TEAM_REGISTERS > 0)
      shrinkRegisters<PRODUCER_REGISTERS>();
    if (produces)
      produce(shared, {lhs, rhs, secondLhs, secondRhs}, next);
    else
      awaitOtherSplits();
    __syncwarp();
  } else {
    if constexpr (TEAM_REGISTERS > 0)
      growRegisters<TEAM_REGISTERS>();
    awaitOtherSplits();
    awaitInputs();
    if constexpr (SPLITS > 1)
      runSplitTile(a, shared, warp);
    else if constexpr (ROLLED)
      runRolledTiles(a, shared, warp);
    else
      runWholeTiles(a, shared, warp);
    // A block must outlast the other's arrivals at its barriers.
    if constexpr (PAIRED && REUSES_STAGES) {
      arriveInCluster();
      awaitCluster();
    }
  }
}
