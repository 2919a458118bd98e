// Shorthand over Ops.hpp, which keeps lowerings close to their formulas.
#pragma once

#include "lib/ir/Ops.hpp"

#include <limits>

namespace quadrel::ir {

constexpr double infinity = std::numeric_limits<double>::infinity();
/// The most entries in a table of positions or weights that a lowering works out on the host.
constexpr int64_t mostTableEntries = 1 << 24;

/// A value, or a number that takes the type of the value beside it.
class Term {
public:
  Term(Value value) : value_(value) {}
  Term(double number) : number_(number) {}

  Value beside(const Term &other) const {
    return value_ ? *value_ : scalarLike(*other.value_, number_);
  }

private:
  std::optional<Value> value_;
  double number_ = 0;
};

Value unary(Pointwise kind, Value x);
Value binary(Pointwise kind, const Term &a, const Term &b);
/// One of the two must be a value.
Value where(Value condition, const Term &ifTrue, const Term &ifFalse);

inline Value operator+(const Term &a, const Term &b) { return binary(Pointwise::Add, a, b); }
inline Value operator-(const Term &a, const Term &b) { return binary(Pointwise::Sub, a, b); }
inline Value operator*(const Term &a, const Term &b) { return binary(Pointwise::Mul, a, b); }
inline Value operator/(const Term &a, const Term &b) { return binary(Pointwise::Div, a, b); }
inline Value operator%(const Term &a, const Term &b) { return binary(Pointwise::Rem, a, b); }
inline Value operator&(const Term &a, const Term &b) { return binary(Pointwise::And, a, b); }
inline Value operator|(const Term &a, const Term &b) { return binary(Pointwise::Or, a, b); }
inline Value operator<<(const Term &a, const Term &b) { return binary(Pointwise::Shl, a, b); }
inline Value operator>>(const Term &a, const Term &b) { return binary(Pointwise::Shr, a, b); }
inline Value operator~(Value x) { return unary(Pointwise::Not, x); }
inline Value less(const Term &a, const Term &b) { return binary(Pointwise::Lt, a, b); }
inline Value atMost(const Term &a, const Term &b) { return binary(Pointwise::Le, a, b); }
inline Value equal(const Term &a, const Term &b) { return binary(Pointwise::Eq, a, b); }
inline Value unequal(const Term &a, const Term &b) { return binary(Pointwise::Ne, a, b); }
inline Value minimum(const Term &a, const Term &b) { return binary(Pointwise::Min, a, b); }
inline Value maximum(const Term &a, const Term &b) { return binary(Pointwise::Max, a, b); }
inline Value clamp(Value x, const Term &low, const Term &high) {
  return minimum(maximum(x, low), high);
}
inline Value abs(Value x) { return unary(Pointwise::Abs, x); }
inline Value exp(Value x) { return unary(Pointwise::Exp, x); }
inline Value log(Value x) { return unary(Pointwise::Log, x); }
inline Value sqrt(Value x) { return unary(Pointwise::Sqrt, x); }
inline Value floor(Value x) { return unary(Pointwise::Floor, x); }
inline Value round(Value x) { return unary(Pointwise::Round, x); }
inline Value isNan(Value x) { return unequal(x, x); }

/// A 16-bit float as f32.
Value widen(Value x);
/// `x * factor`, with no node for a factor of 1.
Value scaled(Value x, double factor);
/// `x + addend`, if there is one.
Value plus(Value x, const std::optional<Value> &addend);
/// Whether any element is true, as a scalar.
Value anyOf(Value flags);

/// The product of the sizes of the axes in [first, last).
int64_t sizeOfAxes(const Shape &shape, int64_t first, int64_t last);
/// Axes [first, last) replaced by `middle`.
Shape spliced(Shape shape, int64_t first, int64_t last, const Shape &middle);
/// first, first + 1, ..., last - 1.
Axes axisRange(int64_t first, int64_t last);
/// In [0, rank), and in the order given. Throws if one repeats.
Axes normaliseAxes(Axes axes, int64_t rank);
void expectShape(Value x, const Shape &shape, std::string_view what);

Value flatten(Value x);
Value unsqueeze(Value x, int64_t axis);
/// Removes axes of size 1.
Value squeeze(Value x, const Axes &axes);
/// A vector, shaped to broadcast along one axis of a tensor of that rank.
Value alongAxis(Value vector, int64_t axis, int64_t rank);
/// Element `index` along `axis`, which goes.
Value pick(Value x, int64_t axis, int64_t index);
Value flip(Value x, int64_t axis);
/// Along a new axis.
Value stack(std::vector<Value> pieces, int64_t axis);
/// Each element `count` times in a row.
Value repeatElements(Value x, int64_t axis, int64_t count);
/// take() for indices that are in range, as a view if they are evenly spaced.
Value takeKnown(Value x, const Axes &indices, int64_t axis);
Value padAxis(Value x, int64_t axis, int64_t low, int64_t high, double value = 0);

Value filled(Function &function, DType type, const Shape &shape, double value);
Value indexVector(Function &function, const Axes &values);
Value realVector(Function &function, DType type, const std::vector<double> &values);
/// The i64 position along one axis of `x`, shaped to broadcast against it.
Value positions(Value x, int64_t axis);

} // namespace quadrel::ir
