// Scatter into [OUTERS, VALUES, COLUMNS], in place: only the elements that are updated are touched.
// Each element has one owner among the OWNERS threads of its line, which applies its updates in
// order, so the result is exact with no atomics.
//
// If it WIDENS, an element of 16 bits is carried in `totals`, as f32, until all its updates are in.
// Otherwise `totals` is the data itself.

/// Calls `visit(update, place in the data)` for each update that this thread owns, in order.
template <class Visit>
DEVICE void forEachOwned(const Args &a, Index outer, Index owner, Index column, Visit visit) {
  // The indices of a batch are read before any of its stores, so that they are in flight together.
  constexpr int BATCH = INDICES < 8 ? INDICES : 8;
  for (Index first = 0; first < INDICES; first += BATCH) {
    u64 at[BATCH];
    UNROLL for (int i = 0; i < BATCH; ++i) {
      at[i] = i64(element(a.indices, a.indices.row(outer, min(first + i, INDICES - 1)), column));
    }
    UNROLL for (int i = 0; i < BATCH; ++i) {
      if (first + i < INDICES && at[i] < VALUES && Index(at[i]) % OWNERS == owner)
        visit(first + i, (outer * VALUES + Index(at[i])) * COLUMNS + column);
    }
  }
}

template <class T> DEVICE void mergeInto(T &total, Value update) {
  total = narrow<T>(merge(widen(total), update));
}

template <class To, class From> DEVICE void assign(To &to, From from) {
  to = narrow<To>(widen(from));
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  const Index thread = Index(blockIdx.x) * THREADS + threadIdx.x;
  const Index column = thread % COLUMNS, owner = thread / COLUMNS % OWNERS;
  const Index outer = thread / COLUMNS / OWNERS;
  awaitInputs();
  if (outer >= OUTERS)
    return;
  if constexpr (WIDENS)
    forEachOwned(a, outer, owner, column,
                 [&](Index, Index at) { assign(a.totals[at], a.data[at]); });
  forEachOwned(a, outer, owner, column, [&](Index update, Index at) {
    mergeInto(a.totals[at], element(a.updates, a.updates.row(outer, update), column));
  });
  if constexpr (WIDENS)
    forEachOwned(a, outer, owner, column,
                 [&](Index, Index at) { assign(a.data[at], a.totals[at]); });
}
