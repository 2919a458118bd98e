// What a codelet's source includes. A vertex is a class that derives from Vertex or MultiVertex,
// and has fields and a compute() method:
//
//   struct Scale : quadrel::Vertex {
//     quadrel::InOut<quadrel::Vector<float>> values;
//     float factor;
//     void compute() { for (float &value : values) value *= factor; }
//   };
//
// compute() returns void, or a bool that must be true. No constructor is run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#ifndef QUADREL_WORKERS
#define QUADREL_WORKERS 6
#endif

#ifdef __FLT16_MAX__
using half = _Float16;
using half2 __attribute__((vector_size(4))) = half;
using half4 __attribute__((vector_size(8))) = half;
using half8 __attribute__((vector_size(16), aligned(8))) = half;

// The standard library has it from C++23 on, and without it every limit would be 0.
#ifndef __STDCPP_FLOAT16_T__
// NOLINTBEGIN(readability-identifier-naming)
namespace std {
template <> struct numeric_limits<half> : numeric_limits<float> {
  static constexpr int digits = 11, digits10 = 3, max_digits10 = 5;
  static constexpr int min_exponent = -13, min_exponent10 = -4, max_exponent = 16,
                       max_exponent10 = 4;

  static constexpr half min() noexcept { return static_cast<half>(1.0 / (1 << 14)); }
  static constexpr half max() noexcept { return static_cast<half>(65504); }
  static constexpr half lowest() noexcept { return -max(); }
  static constexpr half epsilon() noexcept { return static_cast<half>(1.0 / (1 << 10)); }
  static constexpr half denorm_min() noexcept { return static_cast<half>(1.0 / (1 << 24)); }
  static constexpr half round_error() noexcept { return static_cast<half>(0.5); }
  static constexpr half infinity() noexcept { return static_cast<half>(__builtin_inff()); }
  static constexpr half quiet_NaN() noexcept { return static_cast<half>(__builtin_nanf("")); }
};
} // namespace std
// NOLINTEND(readability-identifier-naming)
#endif
#endif
using float2 __attribute__((vector_size(8))) = float;
using float4 __attribute__((vector_size(16), aligned(8))) = float;

/// Returns `data`, and tells Quadrel's compiler what a vertex may do with the memory there.
extern "C" void *quadrelField(void *data, std::size_t bytes, int role) __attribute__((const));

namespace quadrel {

class Vertex {};

/// Every worker of the tile calls compute(unsigned worker).
class MultiVertex {
public:
  static constexpr unsigned numWorkers() { return QUADREL_WORKERS; }
};

/// A layout decides how many bytes a field counts for on the chip. All of them have size().
enum class VectorLayout : std::uint8_t {
  SPAN,
  SHORT_SPAN,
  ONE_PTR,
  SCALED_PTR32,
  SCALED_PTR64,
  SCALED_PTR128,
  COMPACT_PTR,
};

enum class VectorListLayout : std::uint8_t { DELTAN, DELTANELEMENTS, COMPACT_DELTAN };

namespace detail {

// Precompiled codelets depend on these numbers, and on Field's members and parameters.
constexpr int inputRole = 0, outputRole = 1, inOutRole = 2, stateRole = 3;

constexpr unsigned chipBytesOf(VectorLayout layout) {
  return layout == VectorLayout::SPAN ? 8 : layout <= VectorLayout::ONE_PTR ? 4 : 2;
}

/// The base of every field that refers to elements. The compiler reads its parameters.
template <typename T, int Role, bool IsScalar, unsigned Alignment, unsigned ChipBytes> class Field {
public:
  using Element = typename std::conditional<Role == inputRole, const T, T>::type;

  Element *data() const {
    return static_cast<Element *>(quadrelField(data_, size_ * sizeof(T), Role));
  }

protected:
  static_assert(sizeof(T) > 0, "the compiler needs the layout of an element");

  void *data_ = nullptr;
  std::uint64_t size_ = 0;
};

template <typename T, int Role> class ScalarField : public Field<T, Role, true, 1, 4> {
public:
  using Element = typename Field<T, Role, true, 1, 4>::Element;

  ScalarField() = default;
  ScalarField(const ScalarField &) = default;
  /// As with a reference, assigning sets the element.
  const ScalarField &operator=(const ScalarField &other) const { return *this = *other; }
  const ScalarField &operator=(T value) const {
    **this = value;
    return *this;
  }

  Element &operator*() const { return *this->data(); }
  Element *operator->() const { return this->data(); }
  operator Element &() const { return **this; }
};

template <typename T, int Role, unsigned Alignment, unsigned ChipBytes>
class VectorField : public Field<T, Role, false, Alignment, ChipBytes> {
public:
  using Element = typename Field<T, Role, false, Alignment, ChipBytes>::Element;
  using value_type = T;
  using iterator = Element *;
  using const_iterator = const T *;

  unsigned size() const { return static_cast<unsigned>(this->size_); }
  bool empty() const { return size() == 0; }
  Element *begin() const { return this->data(); }
  Element *end() const { return begin() + this->size_; }
  /// Not constant even in an Input, since codelets cast its address. A write there fails as it
  /// runs.
  template <typename Index> T &operator[](const Index &index) const {
    return const_cast<T &>(begin()[index]);
  }
  const VectorField &operator*() const { return *this; }
  const VectorField *operator->() const { return this; }
};

#ifdef __FLT16_MAX__
// The compiler converts a field to its element for the operators of every number but a half.
template <typename T, int Role>
typename ScalarField<T, Role>::Element &elementOf(const ScalarField<T, Role> &field) {
  return *field;
}
template <typename T>
typename std::enable_if<!std::is_class<T>::value, T &>::type elementOf(T &number) {
  return number;
}

template <typename T>
using IsHalf =
    std::is_same<half, typename std::decay<decltype(elementOf(std::declval<T &>()))>::type>;

template <int Role> half operator-(const ScalarField<half, Role> &field) { return -*field; }

// NOLINTBEGIN(bugprone-macro-parentheses)
#define QUADREL_OPERATOR(symbol)                                                                   \
  template <typename A, typename B,                                                                \
            typename = typename std::enable_if<IsHalf<A>::value || IsHalf<B>::value>::type>        \
  auto operator symbol(A &&a, B &&b)->decltype(elementOf(a) symbol elementOf(b)) {                 \
    return elementOf(a) symbol elementOf(b);                                                       \
  }
// clang-format off
QUADREL_OPERATOR(+) QUADREL_OPERATOR(-) QUADREL_OPERATOR(*) QUADREL_OPERATOR(/)
QUADREL_OPERATOR(+=) QUADREL_OPERATOR(-=) QUADREL_OPERATOR(*=) QUADREL_OPERATOR(/=)
QUADREL_OPERATOR(<) QUADREL_OPERATOR(<=) QUADREL_OPERATOR(>) QUADREL_OPERATOR(>=)
QUADREL_OPERATOR(==) QUADREL_OPERATOR(!=)
// clang-format on
#undef QUADREL_OPERATOR
// NOLINTEND(bugprone-macro-parentheses)
#endif

} // namespace detail

/// Inside Input, Output or InOut, elements of a tensor. Around one of those, a list of them. By
/// itself, part of the vertex's own state.
template <typename T, VectorLayout Layout = VectorLayout::SPAN, unsigned Alignment = 1,
          bool Interleaved = false>
class Vector
    : public detail::VectorField<T, detail::stateRole, Alignment, detail::chipBytesOf(Layout)> {};

/// Inside Input, Output or InOut, a list of vectors whose lengths may differ.
template <typename T, VectorListLayout Layout = VectorListLayout::COMPACT_DELTAN,
          unsigned Alignment = 1, bool Interleaved = false>
class VectorList;

namespace detail {

template <typename T, int Role> struct Edge : ScalarField<T, Role> {
  using ScalarField<T, Role>::operator=;
};

template <typename T, VectorLayout Layout, unsigned Alignment, bool Interleaved, int Role>
struct Edge<Vector<T, Layout, Alignment, Interleaved>, Role>
    : VectorField<T, Role, Alignment, chipBytesOf(Layout)> {};

template <typename T, VectorListLayout Layout, unsigned Alignment, bool Interleaved, int Role>
struct Edge<VectorList<T, Layout, Alignment, Interleaved>, Role>
    : VectorField<VectorField<T, Role, Alignment, 4>, stateRole, 1, 8> {};

} // namespace detail

template <typename T> class Input : public detail::Edge<T, detail::inputRole> {};
/// What it holds before the vertex writes it is undefined.
template <typename T> class Output : public detail::Edge<T, detail::outputRole> {
public:
  using detail::Edge<T, detail::outputRole>::operator=;
};
template <typename T> class InOut : public detail::Edge<T, detail::inOutRole> {
public:
  using detail::Edge<T, detail::inOutRole>::operator=;
};

} // namespace quadrel
