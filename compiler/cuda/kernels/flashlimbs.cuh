// The two products of flash.cuh in f32, by the limbs of limbs.cuh. Shared memory holds f32, and
// each warp splits what it reads.

/// A warp's queries. Their limbs would fill its registers, so each step splits them again.
struct Queries {
  u32 first;

  DEVICE void open(u32 address) { first = address; }
};

/// Each slab's sums[16 x 16], from column 8 * j on, += x[16 x 16] * w[16 x 16]. The tiles take
/// turns, so that none waits for its own last product.
template <int Tiles>
DEVICE void multiplyLimbs(f32 (&sums)[SLABS][Tiles][4], int j, const Limbs<4> (&x)[SLABS],
                          const Limbs<2> (&w)[2]) {
  f32 products[2 * SLABS][4] = {};
  UNROLL for (int i = 0; i < LIMB_PRODUCTS; ++i) {
    UNROLL for (int tile = 0; tile < 2 * SLABS; ++tile) {
      const u32(&right)[2] = w[tile % 2].words[rightLimb(i)];
      multiply<bf16>(products[tile], x[tile / 2].words[leftLimb(i)], right[0], right[1]);
    }
  }
  UNROLL for (int i = 0; i < 8 * SLABS; ++i) {
    f32 &sum = sums[i / 8][j + i / 4 % 2][i % 4];
    sum = addLimbProducts(sum, products[i / 4][i % 4]);
  }
}

DEVICE void score(const Queries &q, u32 keys, Running::Scores &scores) {
  const int lane = threadIdx.x % 32;
#pragma unroll 2
  for (int d = 0; d < PADDED_DEPTH / 16; ++d) {
    Limbs<4> queries[SLABS];
    UNROLL for (int i = 0; i < 2 * SLABS; ++i) {
      const int row = i / 2 * 16 + lane / 16 * 8 + lane % 8, chunk = i % 2 * 2 + lane / 8 % 2;
      queries[i / 2].load(i % 2 * 2, q.first + row * KEY_PITCH + d * 64 + chunk * 16);
    }
    UNROLL for (int j = 0; j < WARP_KEYS / 8; j += 2) {
      Limbs<2> k[2];
      UNROLL for (int i = 0; i < 2; ++i) {
        k[i].load(0, keys + ((j + i) * 8 + lane % 8) * KEY_PITCH + d * 64 + lane / 8 * 16);
      }
      multiplyLimbs(scores, j, queries, k);
    }
  }
  // An overflow to minus infinity would leave no trace in the row's sums.
  UNROLL for (int i = 0; i < SLABS * WARP_KEYS / 2; ++i) {
    f32 &product = scores[i / (WARP_KEYS / 2)][i / 4 % (WARP_KEYS / 8)][i % 4];
    product = checkFinite(product, product);
  }
}

DEVICE void addValues(Running &running, const Running::Scores &weights, const u8 *first) {
  const int lane = threadIdx.x % 32;
  const f32 *values = reinterpret_cast<const f32 *>(first + lane % 4 * 2 * VALUE_PITCH) + lane / 4;
  constexpr int ROW = VALUE_PITCH / 4;
  UNROLL for (int k = 0; k < WARP_KEYS / 16; ++k) {
    Limbs<4> split[SLABS];
    UNROLL for (int i = 0; i < 4 * SLABS; ++i) {
      const f32 *pair = weights[i / 4][2 * k + i / 2 % 2] + i % 2 * 2;
      split[i / 4].split(i % 4, pair[0], pair[1]);
    }
    UNROLL for (int j = 0; j < PADDED_COLUMNS / 8; j += 2) {
      Limbs<2> v[2];
      UNROLL for (int i = 0; i < 4; ++i) {
        const f32 *at = values + (k * 16 + i % 2 * 8) * ROW + (j + i / 2) * 8;
        v[i / 2].split(i % 2, at[0], at[ROW]);
      }
      multiplyLimbs(running.sums, j, split, v);
    }
  }
}

/// Attends again, in plain f32, for each of a warp's queries from `first` on whose sums are not all
/// finite. `forEachStep` gives its argument the first key that the warp had in each step.
template <class Keys>
DEVICE void redoUnlessFinite(const Args &a, Running &running, const Assignment &work, Index first,
                             Index length, Keys forEachStep) {
  const int lane = threadIdx.x % 32;
  u32 rows = 0;
  UNROLL for (int r = 0; r < 2 * SLABS; ++r) {
    f32 check = checkFinite(0, running.total[r]);
    UNROLL for (int i = 0; i < PADDED_COLUMNS / 4; ++i) {
      check = checkFinite(check, running.sums[r / 2][i / 2][r % 2 * 2 + i % 2]);
    }
    rows |= u32(check != 0 && queryOf(first, r) < QUERIES) << (r * 8 + lane / 4);
  }
  if (__ballot_sync(~0u, rows != 0) == 0)
    return;
  UNROLL for (int mask = 16; mask > 0; mask /= 2) { rows |= shuffleXor(rows, mask); }
#pragma unroll 1
  for (; rows != 0; rows &= rows - 1) {
    const int row = __ffs(rows) - 1;
    PlainQuery query(work.batch, first + row, work.head);
    forEachStep([&](Index key) { query.attend(a, key, min(key + WARP_KEYS, length), length); });
    UNROLL for (int r = 0; r < 2 * SLABS; ++r) {
      const bool isMine = row == r * 8 + lane / 4;
      UNROLL for (int i = 0; i < (COLUMNS + 7) / 8 * 2; ++i) {
        const f32 sum = __shfl_sync(~0u, query.sums[i / 8], keyOf(0, i) % 32);
        f32 &mine = running.sums[r / 2][i / 2][r % 2 * 2 + i % 2];
        mine = isMine ? sum : mine;
      }
      running.greatest[r] = isMine ? query.greatest : running.greatest[r];
      running.total[r] = !isMine ? running.total[r] : lane % 4 == 0 ? query.total : 0;
    }
  }
}
