// The State of a LogSumExp, for reduce.cuh: the greatest element, and the sum of exp(x - greatest).

struct State {
  Value greatest, total;
};

DEVICE State identity() { return {-infinity(), 0}; }
DEVICE State stateOf(Value x, Index) { return {x, 1}; }
DEVICE Value valueOf(State state) { return state.greatest + do_log(state.total); }

DEVICE State merge(State p, State q) {
  const Value gap = p.greatest == q.greatest ? 0 : -do_abs(p.greatest - q.greatest);
  Value share;
  if constexpr (isHalf<decltype(Args::x)::Type>)
    share = half_exp(gap);
  else
    share = do_exp(gap);
  const bool rises = q.greatest > p.greatest;
  return {rises ? q.greatest : p.greatest,
          multiplyAdd(rises ? p.total : q.total, share, rises ? q.total : p.total)};
}
