// What every generated kernel starts with: element types, and reading and writing them in packs.
// NVRTC has no headers, so 16-bit floats are plain bits, converted by inline PTX.

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <bool First, class A, class B> struct Choose {
  using Type = A;
};
template <class A, class B> struct Choose<false, A, B> {
  using Type = B;
};
template <bool First, class A, class B> using Either = typename Choose<First, A, B>::Type;

template <class T> constexpr bool isHalf = same<T, f16> || same<T, bf16>;
template <class T> constexpr bool isFloat = same<T, f32> || same<T, f64>;
/// The type in which arithmetic on T is carried out.
template <class T> using Wide = Either<isHalf<T>, f32, T>;

template <class To, class From> DEVICE To bitCast(From from) {
  union {
    From from;
    To to;
  } both;
  both.from = from;
  return both.to;
}

DEVICE f32 infinity() { return __int_as_float(0x7f800000); }

template <class T> DEVICE Wide<T> widen(T x) {
  if constexpr (same<T, f16>) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
  } else if constexpr (same<T, bf16>) {
    return __uint_as_float(u32(x.bits) << 16);
  } else {
    return x;
  }
}

template <class T> DEVICE T narrow(Wide<T> x) {
  if constexpr (same<T, f16>) {
    f16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
    return half;
  } else if constexpr (same<T, bf16>) {
    bf16 half;
#if __CUDA_ARCH__ >= 800
    // A pair is converted four times as fast as a single one.
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.f), "f"(x));
    half.bits = pair;
#else
    const u32 bits = __float_as_uint(x);
    half.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    return half;
  } else {
    return x;
  }
}

/// A value that is a T already, or is carried wide, as a T.
template <class T, class From> DEVICE T asStored(From x) {
  if constexpr (same<T, From>)
    return x;
  else
    return narrow<T>(x);
}

/// Two 16-bit floats in one word.
template <class T> DEVICE u32 narrowPair(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (same<T, f16>)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return narrow<T>(low).bits | u32(narrow<T>(high).bits) << 16;
#endif
}

/// N elements that move in the widest words that hold them.
template <class T, int N> union Pack {
  static constexpr int bytes = sizeof(T) * N;
  static constexpr int count = (bytes + 15) / 16;
  using Word =
      Either<bytes >= 16, uint4,
             Either<bytes == 8, uint2, Either<bytes == 4, u32, Either<bytes == 2, u16, u8>>>>;

  Word words[count];
  T at[N];

  DEVICE Wide<T> operator[](int i) const { return widen(at[i]); }
};

template <int N, class T> DEVICE Pack<T, N> loadPack(const T *from) {
  using P = Pack<T, N>;
  P pack;
  UNROLL for (int i = 0; i < P::count; ++i) {
    pack.words[i] = reinterpret_cast<const typename P::Word *>(from)[i];
  }
  return pack;
}

template <int N, class T> DEVICE void storePack(T *to, const Pack<T, N> &pack) {
  using P = Pack<T, N>;
  UNROLL for (int i = 0; i < P::count; ++i) {
    reinterpret_cast<typename P::Word *>(to)[i] = pack.words[i];
  }
}

// An operand is a generated struct: a pointer and a view. `row(...)` takes every coordinate but the
// last, and `step` the last. Along that axis, each aligned group of `run` elements is consecutive
// in memory, and each aligned group of `repeat` is one element.

/// An operand that is computed as it is read has an overload of its own.
template <int N, class T, class Index> DEVICE Pack<T, N> loadAt(const T *data, Index at) {
  return loadPack<N>(data + at);
}

/// N elements from `column` on, which is a multiple of N.
template <int N, class X, class Index>
DEVICE Pack<typename X::Type, N> read(const X &x, Index row, Index column) {
  if constexpr (X::run >= N) {
    return loadAt<N>(x.data, Index(row + X::step(column)));
  } else {
    Pack<typename X::Type, N> pack;
    UNROLL for (int i = 0; i < N; ++i) {
      pack.at[i] = loadAt<1>(x.data, Index(row + X::step(column + (X::repeat >= N ? 0 : i)))).at[0];
    }
    return pack;
  }
}

template <class X, class Index>
DEVICE Wide<typename X::Type> element(const X &x, Index row, Index column) {
  return loadAt<1>(x.data, Index(row + X::step(column)))[0];
}

/// N elements of x [A, Values, C] at indices [A, I, C]. An index that is out of range reads zero.
template <int N, u64 Values, class X, class Indices, class Index, class Value>
DEVICE void gather(const X &x, const Indices &indices, Index outer, Index place, Index column,
                   Value *values) {
  const auto wanted = read<N>(indices, indices.row(outer, place), column);
  constexpr int TOGETHER = Indices::repeat >= N ? N : 1;
  UNROLL for (int first = 0; first < N; first += TOGETHER) {
    const u64 index = i64(wanted[first]);
    // Reading in any case lets the loads be in flight together.
    const auto found =
        read<TOGETHER>(x, x.row(outer, index < Values ? Index(index) : 0), Index(column + first));
    UNROLL for (int i = 0; i < TOGETHER; ++i) {
      values[first + i] = index < Values ? found[i] : Value();
    }
  }
}

/// A branch around the store alone becomes a predicate. If the work before it moved into the branch
/// too, it could not overlap the work on other packs.
template <bool Guarded, int N, class T> DEVICE void storeIf(bool stores, T *to, Pack<T, N> pack) {
#if __CUDA_ARCH__ >= 900
  if constexpr (Guarded && same<T, u32>) {
    UNROLL for (int i = 0; i < N; ++i) { asm volatile("" : "+r"(pack.at[i])); }
  }
#endif
  if (stores)
    storePack(to, pack);
}

/// Returns the values as they are stored. Only a `Guarded` write may be told not to store them.
template <bool Guarded = false, class T, int N>
DEVICE Pack<T, N> write(T *to, const Wide<T> (&values)[N], bool stores = true) {
  if constexpr (isHalf<T> && N > 1) {
    Pack<u32, N / 2> pack;
    UNROLL for (int i = 0; i < N / 2; ++i) {
      pack.at[i] = narrowPair<T>(values[2 * i], values[2 * i + 1]);
    }
    storeIf<Guarded>(stores, reinterpret_cast<u32 *>(to), pack);
    return bitCast<Pack<T, N>>(pack);
  } else {
    Pack<T, N> pack;
    UNROLL for (int i = 0; i < N; ++i) { pack.at[i] = narrow<T>(values[i]); }
    storeIf<Guarded>(stores, to, pack);
    return pack;
  }
}

/// Where 16 bytes lie among rows of 128, swizzled as Hopper's copy engine leaves them.
DEVICE u32 chunkAt(int row, int chunk) { return row * 128 + (chunk ^ (row % 8)) * 16; }

template <class T> DEVICE T shuffleXor(T x, int mask) {
  return T(__shfl_xor_sync(~0u, Either<(sizeof(T) < 4), int, T>(x), mask));
}

/// Lets the next kernel start. That one still waits for the whole of this one, in awaitInputs().
DEVICE void startNext() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// Waits for the kernels before this one, and lets the next one start. A kernel may begin while
/// they still run, so until this call it must write nothing, and read only weights.
DEVICE void awaitInputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  startNext();
}

DEVICE void prefetch(const void *address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}
