// The weights of a packed matrix, as ir::PackedContract defines them. A small integer in the
// mantissa of a power of two is a float with no conversion, which would be slower.

/// The weight that field i of a pack of unsigned words stands for.
template <int Bits, class Words>
DEVICE f32 weightOf(const Words &words, int i, u32 zero, f32 scale) {
  constexpr int WORD = 8 * sizeof(words.at[0]);
  const auto asFloat = [](u32 code) { return __uint_as_float(0x4b000000 | code); };
  const u32 code = words.at[i * Bits / WORD] >> (i * Bits % WORD) & ((1ull << Bits) - 1);
  return (asFloat(code) - asFloat(zero)) * scale;
}

template <class T> DEVICE u32 multiplyAddPairs(u32 a, u32 b, u32 c) {
  u32 result;
  if constexpr (same<T, f16>)
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  else
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

DEVICE u32 maskAndSet(u32 word, u32 kept, u32 set) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(word), "r"(kept), "r"(set));
  return result;
}

/// The weights of the 4-bit fields j and j + 4 of a word, as two halves.
template <class T> DEVICE u32 expandNibbles(u32 word, int j, u32 zero, T scale) {
  // 1024 in f16, and 128 in bf16.
  constexpr u32 BOTH = 0x10001, BASE = same<T, f16> ? 0x6400 : 0x4300, NEGATIVE = 0x8000;
  constexpr u32 ONE = same<T, f16> ? 0x3c00 : 0x3f80, SIXTEENTH = 0x2c00;
  // An f16 has room for a field where it lies, four bits up, which saves a shift.
  const bool isRaised = same<T, f16> && j % 2 == 1;
  const u32 mask = (isRaised ? 0xf0 : 0xf) * BOTH;
  const u32 codes = maskAndSet(word >> 4 * (j - isRaised), mask, BASE * BOTH);
  const u32 offset =
      isRaised ? (NEGATIVE + 0x5400 + 16 * zero) * BOTH : (NEGATIVE + BASE + zero) * BOTH;
  const u32 centred = multiplyAddPairs<T>(codes, (isRaised ? SIXTEENTH : ONE) * BOTH, offset);
  return multiplyAddPairs<T>(centred, scale.bits * BOTH, NEGATIVE * BOTH);
}

/// Codes of 4 or 8 bits as halves, in the fewest instructions: each digit is added to BASE. A bf16
/// has no room for eight bits, so those are two digits of four.
template <class T, int Bits> struct RawCodes {
  static constexpr int DIGITS = same<T, f16> ? 1 : Bits / 4;
  static constexpr f32 BASE = same<T, f16> ? 1024 : 128;
  static constexpr u32 BASES = same<T, f16> ? 0x64006400 : 0x43004300;

  /// A digit of pair j of the eight codes from 8 * i on.
  template <class Words> static DEVICE u32 pairAt(const Words &words, int i, int j, int digit) {
    if constexpr (Bits == 4) {
      return maskAndSet(words.at[i] >> 4 * j, 0x000f000f, BASES);
    } else {
      const u32 bytes = __byte_perm(words.at[2 * i + j / 2], BASES, j % 2 == 0 ? 0x5150 : 0x5352);
      return DIGITS == 1 ? bytes : maskAndSet(bytes >> 4 * digit, 0x000f000f, BASES);
    }
  }

  /// The sum of x times the codes less their zero. `first` and `second` are the sums of x times the
  /// two digits, or with one digit, any two parts of that sum.
  static DEVICE f32 centred(f32 first, f32 second, u32 zero, f32 xSum) {
    const f32 offset =
        __uint_as_float(0x4b000000 | zero) - (0x1p23f - (DIGITS == 1 ? 1 : 17) * BASE);
    return fmaf(-offset, xSum, fmaf(second, DIGITS == 1 ? 1.0f : 16.0f, first));
  }
};
