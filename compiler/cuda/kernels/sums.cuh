// SUMS sums at once, down the columns of terms [outers, LENGTH, COLUMNS]. The rows are cut into
// PARTS chunks, each with results of its own. ACROSS neighbouring threads share a row, with PACK
// columns each.
//
// For MOMENTS the two results are the variance of the one term, and its sum. They come from
// distances to the chunk's first row, which is near enough to the mean for little to cancel. If
// MERGED_ROWS is set, the terms are those two results, of that many rows in chunks of MERGED_CHUNK.

constexpr int SPAN = ACROSS * PACK, DOWN = THREADS / ACROSS, WARPS = THREADS / 32;
constexpr Index TILES = (COLUMNS + SPAN - 1) / SPAN;

DEVICE Value rowsBehind(Index row) {
  return MERGED_ROWS > 0 ? Value(min(MERGED_ROWS - row * MERGED_CHUNK, MERGED_CHUNK)) : Value(1);
}

DEVICE void addRow(const Operands &operands, Index row, const Value (&origin)[PACK],
                   Value (&sums)[SUMS][PACK]) {
  Value terms[SUMS][PACK] = {};
  termsOf(operands, terms);
  UNROLL for (int i = 0; i < PACK; ++i) {
    if constexpr (MOMENTS) {
      const Value count = rowsBehind(row);
      const Value distance =
          (MERGED_ROWS > 0 ? terms[SUMS - 1][i] / count : terms[0][i]) - origin[i];
      sums[0][i] =
          MERGED_ROWS > 0
              ? multiplyAdd(count, multiplyAdd(distance, distance, terms[0][i]), sums[0][i])
              : multiplyAdd(distance, distance, sums[0][i]);
      sums[SUMS - 1][i] += count * distance;
    } else {
      UNROLL for (int sum = 0; sum < SUMS; ++sum) { sums[sum][i] += terms[sum][i]; }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args a) {
  const Index slot = blockIdx.x / TILES, outer = slot / PARTS, left = blockIdx.x % TILES * SPAN;
  const Index start = slot % PARTS * CHUNK, end = min(start + CHUNK, LENGTH);
  const int side = threadIdx.x % ACROSS * PACK;
  const Index column = min(left + side, COLUMNS - PACK);
  Value sums[SUMS][PACK] = {}, origin[PACK] = {};
  awaitInputs();
  const Index own = min(left + threadIdx.x % SPAN, COLUMNS - 1);
  const Extras extras = fetch(a, slot, own);
  if constexpr (MOMENTS) {
    Value terms[SUMS][PACK];
    termsOf(operandsAt(a, outer, start, column), terms);
    UNROLL for (int i = 0; i < PACK; ++i) {
      const Value mean = MERGED_ROWS > 0 ? terms[SUMS - 1][i] / rowsBehind(start) : terms[0][i];
      origin[i] = do_abs(mean) < infinity() ? mean : 0;
    }
  }
  Index row = start + threadIdx.x / ACROSS;
#pragma unroll 1
  for (; row + (IN_FLIGHT - 1) * DOWN < end; row += IN_FLIGHT * DOWN) {
    Operands operands[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      operands[i] = operandsAt(a, outer, row + i * DOWN, column);
    }
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      addRow(operands[i], row + i * DOWN, origin, sums);
    }
  }
  if (row < end) {
    Operands operands[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT - 1; ++i) {
      operands[i] = operandsAt(a, outer, min(row + i * DOWN, end - 1), column);
    }
    UNROLL for (int i = 0; i < IN_FLIGHT - 1; ++i) {
      if (row + i * DOWN < end)
        addRow(operands[i], row + i * DOWN, origin, sums);
    }
  }

  __shared__ Value ofWarp[WARPS][SUMS][SPAN], origins[SPAN];
  UNROLL for (int at = 0; at < SUMS * PACK; ++at) {
    Value sum = sums[at / PACK][at % PACK];
    UNROLL for (int mask = 16; mask >= ACROSS; mask /= 2) { sum += shuffleXor(sum, mask); }
    if (threadIdx.x % 32 < ACROSS)
      ofWarp[threadIdx.x / 32][at / PACK][side + at % PACK] = sum;
    if (MOMENTS && at < PACK && threadIdx.x < ACROSS)
      origins[side + at] = origin[at % PACK];
  }
  __syncthreads();
  if (threadIdx.x >= SPAN || left + threadIdx.x >= COLUMNS)
    return;
  Value totals[SUMS] = {};
  UNROLL for (int at = 0; at < WARPS * SUMS; ++at) {
    totals[at % SUMS] += ofWarp[at / SUMS][at % SUMS][threadIdx.x];
  }
  if constexpr (MOMENTS) {
    const Value count = MERGED_ROWS > 0 ? MERGED_ROWS : end - start, gap = totals[SUMS - 1] / count;
    totals[0] = do_max(totals[0] / count - gap * gap, Value(0));
    totals[SUMS - 1] += origins[threadIdx.x] * count;
  }
  finish(a, slot, own, totals, extras);
}
