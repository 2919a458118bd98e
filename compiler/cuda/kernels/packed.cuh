// The weights of a packed matrix, as ir::PackedContract defines them: rows of blocks of BLOCK codes
// of BITS bits.

/// The weight that the field `i` of some bytes stands for.
template <class Bytes> DEVICE f32 weightOf(const Bytes &bytes, int i, u32 zero, f32 scale) {
  // A small integer in the mantissa of 2^23 is a float with no conversion, which would be slower.
  const auto asFloat = [](u32 code) { return __uint_as_float(0x4b000000 | code); };
  const u32 code = bytes.at[i * BITS / 8] >> (i * BITS % 8) & ((1 << BITS) - 1);
  return (asFloat(code) - asFloat(zero)) * scale;
}
