// A convolution of an image with few channels, and the maximum pool after it, on Hopper. A block
// keeps the weights in shared memory, and takes tile after tile of the pool's result:
//
// 1. It copies the patch of the image that the tile needs into shared memory, channels last. A row
//    of a window is then consecutive, and is read as ROW_TERMS terms, of which the last are masked.
// 2. GROUPS warpgroups multiply SLABS slabs of 64 windows, which they hold in registers, and leave
//    the convolved pixels in shared memory.
// 3. All the threads pool those.

constexpr int THREADS = 128 * GROUPS;
constexpr int PIXELS_Y = (TILE_Y - 1) * POOL_STRIDE_Y + POOL_SIZE_Y;
constexpr int PIXELS_X = (TILE_X - 1) * POOL_STRIDE_X + POOL_SIZE_X;
constexpr int PATCH_Y = (PIXELS_Y - 1) * WINDOW_STRIDE_Y + WINDOW_SIZE_Y;
constexpr int PATCH_X = (PIXELS_X - 1) * WINDOW_STRIDE_X + WINDOW_SIZE_X;
/// A chunk is 8 terms, and a step of the tensor cores two chunks.
constexpr int ROW_CHUNKS = ROW_TERMS / 8, CHUNKS = WINDOW_SIZE_Y * ROW_CHUNKS;
constexpr int STEPS = (CHUNKS + 1) / 2, PANEL = COLUMNS * 128;

/// Whether registers are left to hold the next patch while this one is multiplied.
constexpr bool LOADS_EARLY = GROUPS * RESIDENTS <= 3;

struct Shared {
  u8 weights[(CHUNKS + 7) / 8][PANEL];
  /// With rows an odd number of chunks apart, a warp's stores meet no bank conflict.
  Element pixels[64 * SLABS][COLUMNS + 8];
  Element patch[PATCH_Y][ROW_PITCH];
};

struct Tile {
  static constexpr Index DOWN = (POOLED_Y + TILE_Y - 1) / TILE_Y;
  static constexpr Index ACROSS = (POOLED_X + TILE_X - 1) / TILE_X;
  Index image, y, x;

  DEVICE explicit Tile(Index index)
      : image(index / (DOWN * ACROSS)), y(index / ACROSS % DOWN * TILE_Y),
        x(index % ACROSS * TILE_X) {}

  // Its first convolved pixel. A coordinate below zero is beyond any extent.
  DEVICE Index top() const { return y * POOL_STRIDE_Y - POOL_PAD_Y; }
  DEVICE Index left() const { return x * POOL_STRIDE_X - POOL_PAD_X; }
};

/// A thread's part of a patch, on its way to shared memory.
struct Patch {
  static constexpr int COUNT = (PATCH_Y * PATCH_X + THREADS - 1) / THREADS;
  View_x::Type values[COUNT][CHANNELS];

  DEVICE void load(const Args &a, const Tile &tile) {
    UNROLL for (int i = 0; i < COUNT; ++i) {
      const u32 at = i * THREADS + threadIdx.x;
      const Index y = tile.top() * WINDOW_STRIDE_Y - WINDOW_PAD_Y + at / PATCH_X;
      const Index x = tile.left() * WINDOW_STRIDE_X - WINDOW_PAD_X + at % PATCH_X;
      UNROLL for (Index channel = 0; channel < CHANNELS; ++channel) {
        values[i][channel] = {};
        if (y < IMAGE_Y && x < IMAGE_X)
          values[i][channel] = read<1>(a.x, a.x.row(tile.image, y, x), channel).at[0];
      }
    }
  }

  DEVICE void store(Shared &shared) const {
    UNROLL for (int i = 0; i < COUNT; ++i) {
      const u32 at = i * THREADS + threadIdx.x;
      UNROLL for (int channel = 0; channel < PIXEL_PITCH; ++channel) {
        if (i + 1 < COUNT || at < PATCH_Y * PATCH_X)
          shared.patch[at / PATCH_X][at % PATCH_X * PIXEL_PITCH + channel] =
              channel < CHANNELS ? asStored<Element>(values[i][channel % CHANNELS]) : Element();
      }
    }
  }
};

DEVICE void loadWeights(const Args &a, Shared &shared) {
  for (u32 at = threadIdx.x; at < COLUMNS * 2 * STEPS; at += THREADS) {
    const u32 row = at / (2 * STEPS), chunk = at % (2 * STEPS);
    copyChunk(sharedAddress(shared.weights[chunk / 8]) + chunkAt(row, chunk % 8),
              a.w.data + a.w.row(row) + chunk % CHUNKS * 8, chunk < CHUNKS);
  }
  commitCopies();
}

DEVICE void convolveSlab(Shared &shared, const Tile &tile, int slab,
                         const ConvolvedExtras (&extras)[COLUMNS / 8]) {
  const int pair = threadIdx.x % 4 * 2;
  const u32 first = slab * 64 + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
  // A weight of zero is not enough: it would turn an infinity beside the window into NaN.
  const int left = WINDOW_SIZE_X * PIXEL_PITCH - (ROW_TERMS - 8 + pair);
  const u32 mask = left > 1 ? ~0u : left == 1 ? 0xffff : 0;
  u32 windows[1][4 * STEPS] = {};
  UNROLL for (int r = 0; r < 2; ++r) {
    const u32 pixel = min(first + 8 * r, PIXELS_Y * PIXELS_X - 1);
    const Element *corner = shared.patch[pixel / PIXELS_X * WINDOW_STRIDE_Y] +
                            pixel % PIXELS_X * WINDOW_STRIDE_X * PIXEL_PITCH + pair;
    UNROLL for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      const u32 terms = *reinterpret_cast<const u32 *>(corner + chunk / ROW_CHUNKS * ROW_PITCH +
                                                       chunk % ROW_CHUNKS * 8);
      windows[0][2 * chunk + r] = (chunk + 1) % ROW_CHUNKS == 0 ? terms & mask : terms;
    }
  }

  f32 sums[COLUMNS / 8][4];
  pin(windows);
  beginMultiplies();
  UNROLL for (int step = 0; step < STEPS; ++step) {
    multiplyHeld(sums[0], windows[0] + 4 * step,
                 matrixAt(sharedAddress(shared.weights)) + step / 4 * (PANEL / 16) + step % 4 * 2,
                 step > 0);
  }
  commitMultiplies();
  awaitMultiplies<0>();
  pin(sums);

  UNROLL for (int r = 0; r < 2; ++r) {
    const u32 pixel = first + 8 * r;
    const bool inside =
        tile.top() + pixel / PIXELS_X < CONVOLVED_Y && tile.left() + pixel % PIXELS_X < CONVOLVED_X;
    UNROLL for (int j = 0; j < COLUMNS / 8; ++j) {
      const u32 both = finishConvolved(sums[j] + 2 * r, extras[j]).words[0];
      *reinterpret_cast<u32 *>(shared.pixels[pixel] + j * 8 + pair) =
          inside ? both : narrowPair<Element>(-infinity(), -infinity());
    }
  }
}

DEVICE u32 greaterPairs(u32 p, u32 q) {
  if constexpr (same<Element, f16>)
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(p) : "r"(q));
  else
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(p) : "r"(q));
  return p;
}

DEVICE void poolTile(const Args &a, const Shared &shared, const Tile &tile) {
  for (u32 at = threadIdx.x * WIDTH; at < TILE_Y * TILE_X * COLUMNS; at += THREADS * WIDTH) {
    const u32 y = at / COLUMNS / TILE_X, x = at / COLUMNS % TILE_X, column = at % COLUMNS;
    const u32 corner = y * POOL_STRIDE_Y * PIXELS_X + x * POOL_STRIDE_X;
    Pack<u32, WIDTH / 2> greatest;
    UNROLL for (int tap = 0; tap < POOL_SIZE_Y * POOL_SIZE_X; ++tap) {
      const auto pairs = loadPack<WIDTH / 2>(reinterpret_cast<const u32 *>(
          shared.pixels[corner + tap / POOL_SIZE_X * PIXELS_X + tap % POOL_SIZE_X] + column));
      UNROLL for (int i = 0; i < WIDTH / 2; ++i) {
        greatest.at[i] = tap == 0 ? pairs[i] : greaterPairs(greatest[i], pairs[i]);
      }
    }
    Value values[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; ++i) {
      values[i] = bitCast<Pack<Element, WIDTH>>(greatest)[i];
    }
    const Index row = (tile.image * POOLED_Y + tile.y + y) * POOLED_X + tile.x + x;
    if (tile.y + y < POOLED_Y && tile.x + x < POOLED_X)
      finish(a, row, Index(column), values, fetch(a, row, Index(column)));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENTS) KERNEL(const Args a) {
  extern __shared__ __align__(1024) u8 memory[];
  Shared &shared = *reinterpret_cast<Shared *>(memory);
  loadWeights(a, shared);
  ConvolvedExtras extras[COLUMNS / 8];
  UNROLL for (int j = 0; j < COLUMNS / 8; ++j) {
    extras[j] = fetchConvolved(a, 0, j * 8 + threadIdx.x % 4 * 2);
  }
  awaitInputs();
  Patch patch;
  patch.load(a, Tile(blockIdx.x));
  awaitCopies<0>();
  publishToTensorCores();

#pragma unroll 1
  for (Index index = blockIdx.x; index < TILES; index += BLOCKS) {
    const Tile tile(index);
    patch.store(shared);
    if (LOADS_EARLY && index + BLOCKS < TILES)
      patch.load(a, Tile(index + BLOCKS));
    __syncthreads();
#pragma unroll 1
    for (int slab = 0; slab < SLABS; slab += GROUPS)
      convolveSlab(shared, tile, slab + threadIdx.x / 128, extras);
    __syncthreads();
    if (!LOADS_EARLY && index + BLOCKS < TILES)
      patch.load(a, Tile(index + BLOCKS));
    poolTile(a, shared, tile);
  }
}
