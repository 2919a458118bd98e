// From an attention's product of a query and a key to its score, as ir::Attention defines it. A
// causal attention either SKIPS_FUTURE, where those keys are sure to weigh nothing, or
// FILLS_FUTURE, as a mask would.

constexpr bool HIDES = MASKED || FILLS_FUTURE;

/// How many keys a sample has. It may be read only after awaitInputs().
template <class A> DEVICE Index lengthOf(const A &a, Index batch) {
  if constexpr (HAS_LENGTHS) {
    const i32 length = element(a.lengths, a.lengths.row(), batch);
    return length > 0 ? min(Index(length), KEYS) : KEYS;
  } else {
    return KEYS;
  }
}

DEVICE bool isFuture(Index query, Index key, Index length) {
  return key + QUERIES > query + length;
}

/// The bias and the mask for N neighbouring keys of one query.
template <int N> struct Adjustments {
  Pack<Bias, N> bias;
  Pack<bool, N> mask;

  template <class A> DEVICE void load(const A &a, Index batch, Index head, Index query, Index key) {
    if constexpr (BIASED)
      bias = read<N>(a.bias, a.bias.row(batch, head, query), key);
    if constexpr (MASKED)
      mask = read<N>(a.mask, a.mask.row(batch, head, query), key);
  }

  /// The least f16 absorbs a score, so that a query that sees no key weighs them all alike.
  template <class T> static DEVICE Value widenBias(T x) {
    if constexpr (same<T, f16>)
      return x.bits == 0xfbff ? -1e30f : widen(x);
    else
      return widen(x);
  }

  // These two are for the i-th of the keys, which is `key`.
  DEVICE bool sees(int i, Index query, Index key, Index length) const {
    return (!MASKED || mask[i]) && !(FILLS_FUTURE && isFuture(query, key, length));
  }
  DEVICE Value score(Value product, int i, Index query, Index key, Index length) const {
    if (!HIDES)
      return multiplyAdd(product, Value(SCALE), BIASED ? widenBias(bias.at[i]) : 0);
    const bool isVisible = sees(i, query, key, length);
    const Value hidden = ADDS_FILL   ? multiplyAdd(product, Value(SCALE), isVisible ? 0 : fill())
                         : isVisible ? product * Value(SCALE)
                                     : fill();
    return BIASED ? hidden + widenBias(bias.at[i]) : hidden;
  }
};
