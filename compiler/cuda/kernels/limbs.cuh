// f32 on the tensor cores, at f32's accuracy. A value is split into three limbs of bf16, of 8 bits
// each, whose sum is the value exactly:
//
//   x = x0 + x1 + x2,  with |x1| <= 2^-8 |x| and |x2| <= 2^-16 |x|
//
// Of the nine products of two values' limbs, six are kept. The rest come to a fraction of an f32's
// rounding, and to nothing if f32 holds the product exactly.
//
// - A tensor core truncates as it adds. So a sum there starts from zero, takes the small products
//   first, and after 16 or 32 terms is added to an ordinary f32.
// - The least f32 is 2^16 times smaller than the least bf16, so values are scaled up by that much.
// - A value beyond 2^111, a sum beyond 2^95 and an infinity can then give an infinity or a NaN that
//   is wrong. A kernel computes every sum that is not finite again, in plain f32.

constexpr int LIMBS = 3, LIMB_PRODUCTS = 6;

/// Which limbs the i-th product takes.
DEVICE constexpr int leftLimb(int i) { return i == 0 ? 2 : i == 2 || i == 3 ? 1 : 0; }
DEVICE constexpr int rightLimb(int i) { return i == 1 ? 2 : i == 2 || i == 4 ? 1 : 0; }

/// The limbs of N pairs of values, with a pair in each word.
template <int N> struct Limbs {
  u32 words[LIMBS][N];

  DEVICE void split(int pair, f32 low, f32 high) {
    low *= 0x1p16f;
    high *= 0x1p16f;
    UNROLL for (int limb = 0; limb < LIMBS; ++limb) {
      const u32 word = words[limb][pair] = narrowPair<bf16>(low, high);
      low -= __uint_as_float(word << 16);
      high -= __uint_as_float(word & 0xffff0000);
    }
  }

  /// Splits two pairs from `pair` on, out of four matrices of 8 x 4 values. Each lane gives the
  /// address of one row. A pair joins a value of an even matrix to that of the next, so the terms
  /// of a sum are shuffled, and those of the other operand must be shuffled alike.
  DEVICE void load(int pair, u32 from) {
    u32 values[4];
    loadMatrices<false, bf16>(values, from);
    split(pair, __uint_as_float(values[0]), __uint_as_float(values[1]));
    split(pair + 1, __uint_as_float(values[2]), __uint_as_float(values[3]));
  }
};

/// Adds what a tensor core has made of limbs to a sum of the values' products.
DEVICE f32 addLimbProducts(f32 sum, f32 products) { return fmaf(products, 0x1p-32f, sum); }

/// `check`, unless x is not finite, and then NaN.
DEVICE f32 checkFinite(f32 check, f32 x) { return fmaf(x, 0, check); }
