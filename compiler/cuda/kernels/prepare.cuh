// One job of a weight's preparation, with a thread for each element. It runs once, at load, so it
// takes its shapes as arguments, and one compile serves all of a model's weights. The struct is
// written by Job::arguments, in lib/cuda/Preparation.cpp.

struct Operand {
  u8 *data;
  u64 rank;
  u64 extents[8];
  i64 strides[8];
};

struct Args {
  u64 operation, count;
  i64 constants[2];
  Operand operands[4];
};

/// Where element `index` of an operand lies.
DEVICE i64 offsetOf(const Operand &operand, u64 index) {
  i64 offset = 0;
#pragma unroll 1
  for (int axis = int(operand.rank) - 1; axis >= 0; --axis) {
    const u64 above = axis == 0 ? 0 : index / operand.extents[axis];
    offset += i64(index - above * operand.extents[axis]) * operand.strides[axis];
    index = above;
  }
  return offset;
}

/// One element of the result, and those that it is made from.
struct Elements {
  const Args &a;
  u64 index;
  i64 offsets[4];

  template <class T> DEVICE T &at(int operand) const {
    return reinterpret_cast<T *>(a.operands[operand].data)[offsets[operand]];
  }
  /// Of the elements that lie a stride apart, from that of operand 1 on.
  template <class T, class Total> DEVICE T sum() const {
    Total total = 0;
#pragma unroll 8
    for (i64 i = 0; i < a.constants[0]; ++i)
      total += Total((&at<T>(1))[i * a.constants[1]]);
    return T(total);
  }
  template <class T, class Position> DEVICE T gathered() const {
    const u64 position = i64(at<Position>(2));
    return position < u64(a.constants[0]) ? (&at<T>(1))[i64(position) * a.constants[1]] : T(0);
  }
};

/// It is generated, and follows this text.
DEVICE void compute(const Elements &e);

extern "C" __global__ void __launch_bounds__(THREADS) prepare(const __grid_constant__ Args a) {
  Elements e{a, u64(blockIdx.x) * THREADS + threadIdx.x};
  if (e.index >= a.count)
    return;
  UNROLL for (int operand = 0; operand < 4; ++operand) {
    e.offsets[operand] = offsetOf(a.operands[operand], e.index);
  }
  compute(e);
}
