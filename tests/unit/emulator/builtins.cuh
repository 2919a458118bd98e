// What NVRTC declares for a kernel, as plain C++ on the emulator's hooks.

#include "Hooks.hpp"

extern "C" {
quadrel::emulator::Hooks *hooks;
}

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static
#define threadIdx (Coordinate{hooks->thread})
#define blockIdx (Coordinate{hooks->block})

struct Coordinate {
  unsigned x;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

#define ONE(name)                                                                                  \
  extern "C" float name##f(float);                                                                 \
  extern "C" double name(double);
#define TWO(name)                                                                                  \
  extern "C" float name##f(float, float);                                                          \
  extern "C" double name(double, double);
// clang-format off
ONE(floor) ONE(ceil) ONE(rint) ONE(sqrt) ONE(exp) ONE(expm1) ONE(log) ONE(log1p) ONE(sin) ONE(cos)
ONE(tan) ONE(asin) ONE(acos) ONE(atan) ONE(sinh) ONE(cosh) ONE(tanh) ONE(asinh) ONE(acosh)
ONE(atanh) ONE(erf) ONE(erfc) ONE(exp2)
ONE(fabs) TWO(fmod) TWO(pow) TWO(fmin) TWO(fmax) TWO(nextafter)
extern "C" float fmaf(float, float, float);
// clang-format on
extern "C" double fma(double, double, double);
#undef ONE
#undef TWO

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return rsqrt(x); }
template <class A, class B> auto min(A a, B b) { return a != a || b < a ? b : a; }
template <class A, class B> auto max(A a, B b) { return a != a || b > a ? b : a; }

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __double2float_rz(double x) { return fabs(float(x)) > fabs(x) ? nextafterf(x, 0) : x; }
inline long __cvta_generic_to_shared(const void *pointer) {
  return static_cast<const unsigned char *>(pointer) - hooks->shared;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i)
    result |= (bytes >> 8 * (choices >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline void __syncthreads() { hooks->syncThreads(); }
template <class T> T __shfl_sync(unsigned, T x, unsigned lane) {
  unsigned long long word = 0;
  __builtin_memcpy(&word, &x, sizeof(x));
  word = hooks->shuffle(word, lane % 32);
  __builtin_memcpy(&x, &word, sizeof(x));
  return x;
}
template <class T> T __shfl_xor_sync(unsigned all, T x, unsigned mask) {
  return __shfl_sync(all, x, hooks->thread ^ mask);
}
template <class T> T __shfl_up_sync(unsigned all, T x, unsigned distance) {
  return __shfl_sync(all, x, hooks->thread - (hooks->thread % 32 < distance ? 0 : distance));
}

inline unsigned __ballot_sync(unsigned all, bool holds) {
  unsigned lanes = unsigned(holds) << hooks->thread % 32;
  for (int mask = 16; mask > 0; mask /= 2)
    lanes |= __shfl_xor_sync(all, lanes, mask);
  return lanes;
}
inline int __ffs(unsigned x) { return __builtin_ffs(x); }

template <class Parameters> void enter(void (*kernel)(Parameters), const void *parameters) {
  kernel(*static_cast<const Parameters *>(parameters));
}

template <class... Operands>
void perform(quadrel::emulator::Instruction instruction, const Operands &...operands) {
  void *const pointers[] = {const_cast<Operands *>(&operands)..., nullptr};
  instruction(pointers);
}

/// Stands for an `asm` statement whose constraints have been taken out.
#define PTX(text, ...)                                                                             \
  perform(                                                                                         \
      [] {                                                                                         \
        static const auto found = hooks->find(text);                                               \
        return found;                                                                              \
      }(),                                                                                         \
      ##__VA_ARGS__)
