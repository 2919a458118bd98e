// What a codelet's source finds in Poplar's headers: namespace poplar, the chip's vector types,
// printf, and math on halves and vectors.
#pragma once

#include <quadrel/Vertex.hpp>

#include <cassert>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <limits>
#include <math.h>

// NOLINTBEGIN(misc-unused-using-decls, bugprone-macro-parentheses,
// bugprone-std-namespace-modification)
namespace poplar {

using quadrel::InOut;
using quadrel::Input;
using quadrel::MultiVertex;
using quadrel::Output;
using quadrel::Vector;
using quadrel::VectorLayout;
using quadrel::VectorList;
using quadrel::VectorListLayout;
using quadrel::Vertex;

using SupervisorVertex = Vertex;

} // namespace poplar

#define CTXT_WORKERS QUADREL_WORKERS
// The compiler works out what stack a vertex needs.
#define DEF_STACK_USAGE(...)
#define DEF_FUNC_CALL_PTRS(...)

#define QUADREL_VECTORS(name, T)                                                                   \
  using name##2 __attribute__((vector_size(2 * sizeof(T)))) = T;                                   \
  using name##4 __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T) < 2 ? 4 : 8))) = T;
QUADREL_VECTORS(char, char)
QUADREL_VECTORS(uchar, unsigned char)
QUADREL_VECTORS(short, short)
QUADREL_VECTORS(ushort, unsigned short)
QUADREL_VECTORS(int, int)
QUADREL_VECTORS(uint, unsigned)
#undef QUADREL_VECTORS

#ifdef __POPC__

// A half is computed as a float, and a vector one element at a time.
#define QUADREL_MATH(name, arguments, lane, ...)                                                   \
  template <typename T, std::enable_if_t<std::is_same<T, half>::value, int> = 0>                   \
  T name(T a, ##__VA_ARGS__) {                                                                     \
    return static_cast<T>(::name##f arguments);                                                    \
  }                                                                                                \
  namespace std {                                                                                  \
  using ::name;                                                                                    \
  }                                                                                                \
  namespace ipu {                                                                                  \
  using ::name;                                                                                    \
  template <typename T, typename = decltype(std::declval<T>()[0])> T name(T a, ##__VA_ARGS__) {    \
    for (unsigned i = 0; i < sizeof(a) / sizeof(a[0]); ++i)                                        \
      a[i] = ::name##f lane;                                                                       \
    return a;                                                                                      \
  }                                                                                                \
  }
#define QUADREL_MATH_1(name) QUADREL_MATH(name, (a), (a[i]))
#define QUADREL_MATH_2(name) QUADREL_MATH(name, (a, b), (a[i], b[i]), T b)
// clang-format off
QUADREL_MATH_1(acos) QUADREL_MATH_1(asin) QUADREL_MATH_1(atan) QUADREL_MATH_1(cbrt)
QUADREL_MATH_1(ceil) QUADREL_MATH_1(cos) QUADREL_MATH_1(cosh) QUADREL_MATH_1(erf)
QUADREL_MATH_1(exp) QUADREL_MATH_1(exp2) QUADREL_MATH_1(expm1) QUADREL_MATH_1(fabs)
QUADREL_MATH_1(floor) QUADREL_MATH_1(log) QUADREL_MATH_1(log10) QUADREL_MATH_1(log1p)
QUADREL_MATH_1(log2) QUADREL_MATH_1(round) QUADREL_MATH_1(sin) QUADREL_MATH_1(sinh)
QUADREL_MATH_1(sqrt) QUADREL_MATH_1(tan) QUADREL_MATH_1(tanh) QUADREL_MATH_1(trunc)
QUADREL_MATH_2(atan2) QUADREL_MATH_2(fmax) QUADREL_MATH_2(fmin) QUADREL_MATH_2(fmod)
QUADREL_MATH_2(pow)
// clang-format on
#undef QUADREL_MATH
#undef QUADREL_MATH_1
#undef QUADREL_MATH_2

namespace ipu {
template <typename T> T rsqrt(T a) { return 1 / ipu::sqrt(a); }
template <typename T> T sigmoid(T a) { return 1 / (1 + ipu::exp(-a)); }
} // namespace ipu

#endif
// NOLINTEND(misc-unused-using-decls, bugprone-macro-parentheses,
// bugprone-std-namespace-modification)
