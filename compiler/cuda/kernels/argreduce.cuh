// The partial result of an ArgReduce, for reduce.cuh.

using Key = Wide<decltype(Args::x)::Type>;
struct State {
  Key key;
  Index index;
};

/// An index of LENGTH stands for no element.
DEVICE State identity() { return {Key(0), LENGTH}; }
DEVICE Value valueOf(State state) { return state.index; }

/// A NaN beats any number.
DEVICE bool beats(Key p, Key q) { return (q == q) & !(GREATEST ? p <= q : p >= q); }

DEVICE State extend(State state, Key key, Index index) {
  const bool wins =
      (state.index == LENGTH) | (LAST ? !beats(state.key, key) : beats(key, state.key));
  return {wins ? key : state.key, wins ? index : state.index};
}

DEVICE State merge(State p, State q) {
  if (p.index == LENGTH || q.index == LENGTH)
    return p.index == LENGTH ? q : p;
  if (beats(p.key, q.key) || beats(q.key, p.key))
    return beats(p.key, q.key) ? p : q;
  return (p.index > q.index) == LAST ? p : q;
}
