// A warp's running softmax for one query, in any type and through any views, with no tensor core.
// In a step, a lane scores one key of 32, and then sums every 32nd column of the result.

struct PlainQuery {
  static constexpr int HELD = (COLUMNS + 31) / 32;

  Index batch, query, head;
  Value sums[HELD] = {}, greatest = -infinity(), total = 0;

  DEVICE PlainQuery(Index batch, Index query, Index head)
      : batch(batch), query(query), head(head) {}

  /// Takes in the keys from `start` up to `end`.
  DEVICE void attend(const Args &a, Index start, Index end, Index length) {
    const Index group = head / (HEADS / GROUPS), lane = threadIdx.x % 32;
    for (Index first = start; first < end; first += 32) {
      const Index key = first + lane;
      Value score = -infinity();
      if (key < end && !(SKIPS_FUTURE && isFuture(query, key, length))) {
        score = 0;
        for (Index d = 0; d < DEPTH; d += ALONG) {
          const auto q = read<ALONG>(a.q, a.q.row(batch, query, head), d);
          const auto k = read<ALONG>(a.k, a.k.row(batch, key, group), d);
          UNROLL for (int i = 0; i < ALONG; ++i) { score = multiplyAdd(q[i], k[i], score); }
        }
        Adjustments<1> adjustments;
        adjustments.load(a, batch, head, query, key);
        score = adjustments.score(score, 0, query, key, length);
      }
      Value raised = max(greatest, score);
      UNROLL for (int mask = 16; mask > 0; mask /= 2) {
        raised = max(raised, shuffleXor(raised, mask));
      }
      const Value shift = raised == -infinity() ? 0 : raised;
      const Value weight = do_exp(score - shift), decay = do_exp(greatest - shift);
      greatest = raised;
      total *= decay;
      UNROLL for (int i = 0; i < HELD; ++i) { sums[i] *= guarded(decay); }
#pragma unroll 8
      for (Index j = 0; j < min(Index(32), end - first); ++j) {
        const Value its = __shfl_sync(~0u, weight, j);
        total += its;
        UNROLL for (int i = 0; i < HELD; ++i) {
          const Index column = min(i * 32 + lane, COLUMNS - 1);
          sums[i] = multiplyAdd(guarded(its),
                                element(a.v, a.v.row(batch, first + j, group), column), sums[i]);
        }
      }
    }
  }
};
