// ir::Pointwise on wide values. NVRTC is told to contract no multiplies and adds.

template <class T> using Bits = Either<sizeof(T) == 8, u64, u32>;
template <class T> constexpr bool isSigned = T(-1) < T(0);

#define FLOAT_FUNCTION(name, function)                                                             \
  DEVICE f32 do_##name(f32 x) { return function##f(x); }                                           \
  DEVICE f64 do_##name(f64 x) { return function(x); }
FLOAT_FUNCTION(floor, floor)
FLOAT_FUNCTION(ceil, ceil)
FLOAT_FUNCTION(round, rint)
FLOAT_FUNCTION(sqrt, sqrt)
FLOAT_FUNCTION(rsqrt, rsqrt)
FLOAT_FUNCTION(exp, exp)
FLOAT_FUNCTION(expm1, expm1)
FLOAT_FUNCTION(log, log)
FLOAT_FUNCTION(log1p, log1p)
FLOAT_FUNCTION(sin, sin)
FLOAT_FUNCTION(cos, cos)
FLOAT_FUNCTION(tan, tan)
FLOAT_FUNCTION(asin, asin)
FLOAT_FUNCTION(acos, acos)
FLOAT_FUNCTION(atan, atan)
FLOAT_FUNCTION(sinh, sinh)
FLOAT_FUNCTION(cosh, cosh)
FLOAT_FUNCTION(tanh, tanh)
FLOAT_FUNCTION(asinh, asinh)
FLOAT_FUNCTION(acosh, acosh)
FLOAT_FUNCTION(atanh, atanh)
FLOAT_FUNCTION(erf, erf)
FLOAT_FUNCTION(erfc, erfc)
FLOAT_FUNCTION(abs, fabs)

template <class T> DEVICE T do_sigmoid(T x) {
  const T small = do_exp(-do_abs(x));
  return (x < 0 ? small : T(1)) / (1 + small);
}
template <class T> DEVICE T do_gelu(T x) {
  return T(0.5) * x * do_erfc(x * T(-0.70710678118654752));
}
template <class T> DEVICE T do_gelu_tanh(T x) {
  return x * do_sigmoid(T(1.5957691216057308) * (x + T(0.044715) * x * x * x));
}

DEVICE f32 fastExp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE f32 fastReciprocal(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
constexpr f32 LOG2_E = 1.4426950408889634f;

// For values of 16-bit floats, these are as good as the above: each is within a fifth of an f16
// ulp.
DEVICE f32 half_sigmoid(f32 x) { return fastReciprocal(1 + fastExp2(x * -LOG2_E)); }
DEVICE f32 half_gelu_tanh(f32 x) {
  return x * fastReciprocal(1 + fastExp2(x * fmaf(x * x, -0.10294324f, -2.3022082f)));
}
/// The normal distribution's tail beyond t, from 0 to 6. The polynomial is a fit to its logarithm.
DEVICE f32 normalTail(f32 t) {
  f32 tail = fmaf(2.67058425e-05f, t, -6.76558125e-04f);
  tail = fmaf(tail, t, 7.62324609e-03f);
  tail = fmaf(tail, t, -5.24500961e-02f);
  tail = fmaf(tail, t, -4.59629889e-01f);
  tail = fmaf(tail, t, -1.15092928f);
  return fastExp2(fmaf(tail, t, -1.0000095f));
}
DEVICE f32 half_gelu(f32 x) {
  const f32 t = fminf(fabsf(x), 6);
  return fmaf(-t, normalTail(t), x * f32(x > 0));
}
DEVICE f32 half_exp(f32 x) { return fastExp2(x * LOG2_E); }
DEVICE f32 half_div(f32 a, f32 b) { return a * fastReciprocal(b); }
// Near 0 these two would cancel, and are as good as linear.
DEVICE f32 half_tanh(f32 x) {
  return fabsf(x) < 0.015f ? x : fmaf(fastReciprocal(1 + fastExp2(x * (2 * LOG2_E))), -2, 1);
}
DEVICE f32 half_erf(f32 x) {
  const f32 size = fmaf(normalTail(fminf(fabsf(x) * 1.41421356f, 6)), -2, 1);
  return fabsf(x) >= 0.025f ? (x < 0 ? -size : size) : x * 1.12837917f;
}

// Within two ulps, and with no branch to a slow path, so that a thread's elements can overlap.
DEVICE f32 near_div(f32 a, f32 b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE f32 near_sqrt(f32 x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
/// Within an eighth of a bf16 ulp.
DEVICE f32 near_tanh(f32 x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// Integers wrap, so their arithmetic is unsigned.
template <class T> using Ring = Either<isFloat<T>, T, Bits<T>>;
template <class T> DEVICE T do_neg(T x) { return T(-Ring<T>(x)); }
template <class T> DEVICE T do_add(T a, T b) { return T(Ring<T>(a) + Ring<T>(b)); }
template <class T> DEVICE T do_sub(T a, T b) { return T(Ring<T>(a) - Ring<T>(b)); }
template <class T> DEVICE T do_mul(T a, T b) { return T(Ring<T>(a) * Ring<T>(b)); }
template <class T> DEVICE T do_abs(T x) { return x < T(0) ? do_neg(x) : x; }
template <class T> DEVICE T do_sign(T x) { return x > T(0) ? T(1) : x < T(0) ? T(-1) : x; }
template <class T> DEVICE T do_relu(T x) { return x < T(0) ? T(0) : x; }
template <class T> DEVICE T do_min(T a, T b) { return a != a || a < b ? a : b; }
template <class T> DEVICE T do_max(T a, T b) { return a != a || a > b ? a : b; }
#if __CUDA_ARCH__ >= 800
DEVICE f32 do_max(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE f32 do_min(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE f32 do_relu(f32 x) { return do_max(x, 0.f); }
#endif

template <class T> DEVICE T do_div(T a, T b) {
  if constexpr (isFloat<T>)
    return a / b;
  else
    return b == 0 ? T(0) : isSigned<T> && b == T(-1) ? do_neg(a) : T(a / b);
}
/// a / b, for many values of `a`, with no branch. A quotient by the rounded reciprocal is exact
/// after one correction (Brisebarre, Muller and Raina, 2004). Only one that is nearly beyond f32,
/// or far below any code of 8 bits, may differ from a / b.
DEVICE f32 quantisingDiv(f32 a, f32 b) {
  const f32 unit = fabsf(b) < 0x1p-62f ? 0x1p64f : fabsf(b) > 0x1p62f ? 0x1p-64f : 1;
  const f32 dividend = a * unit, divisor = b * unit, reciprocal = 1 / divisor;
  const f32 rough = dividend * reciprocal;
  const f32 exact = fmaf(-fmaf(rough, divisor, -dividend), reciprocal, rough);
  return exact == exact ? exact : rough;
}
template <class T> DEVICE T do_rem(T a, T b) {
  return b == 0 || (isSigned<T> && b == T(-1)) ? T(0) : T(a % b);
}
DEVICE f32 do_rem(f32 a, f32 b) { return fmodf(a, b); }
DEVICE f64 do_rem(f64 a, f64 b) { return fmod(a, b); }
DEVICE f32 do_pow(f32 a, f32 b) { return powf(a, b); }
DEVICE f64 do_pow(f64 a, f64 b) { return pow(a, b); }

template <class T> DEVICE T multiplyAdd(T a, T b, T c) { return do_add(do_mul(a, b), c); }
DEVICE f32 multiplyAdd(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }
DEVICE f64 multiplyAdd(f64 a, f64 b, f64 c) { return fma(a, b, c); }

DEVICE bool do_not(bool x) { return !x; }
template <class T> DEVICE T do_not(T x) { return T(~x); }
template <class T> DEVICE T do_and(T a, T b) { return T(a & b); }
template <class T> DEVICE T do_or(T a, T b) { return T(a | b); }
template <class T> DEVICE T do_xor(T a, T b) { return T(a ^ b); }
template <class T> DEVICE T do_shl(T a, T count) {
  return Bits<T>(count) >= 8 * sizeof(T) ? T(0) : T(Bits<T>(a) << count);
}
template <class T> DEVICE T do_shr(T a, T count) {
  return Bits<T>(count) >= 8 * sizeof(T) ? T(a < T(0) ? -1 : 0) : T(a >> count);
}

template <class T> DEVICE bool do_eq(T a, T b) { return a == b; }
template <class T> DEVICE bool do_ne(T a, T b) { return a != b; }
template <class T> DEVICE bool do_lt(T a, T b) { return a < b; }
template <class T> DEVICE bool do_le(T a, T b) { return a <= b; }
template <class T> DEVICE T do_select(bool which, T a, T b) { return which ? a : b; }

/// To f32 with a sticky last bit, so that rounding once more gives what one rounding would.
DEVICE f32 roundToOdd(f64 x) {
  const f32 towardsZero = __double2float_rz(x);
  return __uint_as_float(__float_as_uint(towardsZero) | u32(f64(towardsZero) != x));
}

template <class To, class From> DEVICE Wide<To> do_convert(From x) {
  if constexpr (same<To, bool>) {
    return x != From(0);
  } else if constexpr (isHalf<To>) {
    if constexpr (same<From, f32>)
      return widen(narrow<To>(x));
    else
      return widen(narrow<To>(roundToOdd(f64(x))));
  } else if constexpr (same<From, f32> && sizeof(To) == 1) {
    // The instruction saturates, and gives 0 for NaN.
    i32 code;
    if constexpr (isSigned<To>)
      asm("cvt.rzi.s8.f32 %0, %1;" : "=r"(code) : "f"(x));
    else
      asm("cvt.rzi.u8.f32 %0, %1;" : "=r"(code) : "f"(x));
    return To(code);
  } else if constexpr (isFloat<From> && !isFloat<To>) {
    constexpr To greatest = To(~0ull >> (64 - 8 * sizeof(To) + isSigned<To>));
    constexpr To least = To(~greatest);
    return x != x ? To(0) : x >= From(greatest) ? greatest : x <= From(least) ? least : To(x);
  } else {
    return To(x);
  }
}

#if __CUDA_ARCH__ >= 890
// Floats of 8 bits are u8 codes. What is too large becomes the largest finite value.
#define FLOAT8_CASTS(name, format)                                                                 \
  DEVICE u8 encode_##name(f32 x) {                                                                 \
    u16 pair;                                                                                      \
    asm("cvt.rn.satfinite." format "x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.f), "f"(x));          \
    return u8(pair);                                                                               \
  }                                                                                                \
  DEVICE f32 decode_##name(u8 code) {                                                              \
    u32 pair;                                                                                      \
    asm("cvt.rn.f16x2." format "x2 %0, %1;" : "=r"(pair) : "h"(u16(code)));                        \
    return widen(f16{u16(pair)});                                                                  \
  }
FLOAT8_CASTS(f8e4m3fn, "e4m3")
FLOAT8_CASTS(f8e5m2, "e5m2")
#endif

/// Whether `a` sorts before `b`, with NaN as the greatest.
template <class T> DEVICE bool isBefore(T a, T b) { return a < b || (a == a && b != b); }
