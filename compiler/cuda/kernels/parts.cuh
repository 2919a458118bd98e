// An attention whose keys are cut into PARTS parts of at most PART_STEPS steps. For each row and
// part, `shares` has the greatest score and the total of the weights exp(score - greatest), and
// `sums` has the values summed with those weights. merge.cuh finishes the rows.

/// What multiplies a value in place of this weight. Totals take the weight itself, so a NaN still
/// marks its row.
DEVICE Value guarded(Value weight) { return ZERO_NAN_ROWS ? max(weight, Value(0)) : weight; }

/// Whether a row's weights are all 0 rather than NaN.
DEVICE bool isZeroed(Value total) {
  return ZERO_NAN_ROWS ? !(total > 0) : ZERO_MASKED_ROWS && total == 0;
}

template <class A, int N>
DEVICE void keepPart(const A &a, Index row, Index part, Index column, const Value (&sums)[N],
                     Value greatest, Value total) {
  if constexpr (PARTS > 1) {
    const Index slot = row * PARTS + part;
    write(a.sums + (slot * COLUMNS + column), sums);
    const Value share[2] = {greatest, total};
    if (column == 0)
      write(a.shares + 2 * slot, share);
  }
}
