// The two products of flash.cuh in f16 or bf16.

/// A warp's queries, which stay in registers.
struct Queries {
  u32 words[SLABS][PADDED_DEPTH / 16][4];

  DEVICE void open(u32 first) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int i = 0; i < SLABS * PADDED_DEPTH / 16; ++i) {
      const int slab = i % SLABS, d = i / SLABS;
      loadMatrices(words[slab][d],
                   first + (slab * 16 + lane % 16) * KEY_PITCH + d * 32 + lane / 16 * 16);
    }
  }
};

DEVICE void score(const Queries &q, u32 keys, Running::Scores &scores) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int d = 0; d < PADDED_DEPTH / 16; ++d) {
    UNROLL for (int j = 0; j < WARP_KEYS / 16; ++j) {
      u32 k[4];
      loadMatrices(k, keys + (j * 16 + lane / 16 * 8 + lane % 8) * KEY_PITCH + d * 32 +
                          lane / 8 % 2 * 16);
      UNROLL for (int slab = 0; slab < SLABS; ++slab) {
        multiply(scores[slab][2 * j], q.words[slab][d], k[0], k[1]);
        multiply(scores[slab][2 * j + 1], q.words[slab][d], k[2], k[3]);
      }
    }
  }
}

DEVICE void addValues(Running &running, const Running::Scores &weights, const u8 *first) {
  const int lane = threadIdx.x % 32;
  const u32 values = sharedAddress(first);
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

/// These products are right whatever the values.
template <class Keys>
DEVICE void redoUnlessFinite(const Args &, Running &, const Assignment &, Index, Index, Keys) {}
