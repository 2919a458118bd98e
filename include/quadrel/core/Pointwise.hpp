// Element-by-element arithmetic. Operands broadcast as in NumPy, and have one type: nothing is
// converted implicitly. Integers wrap, their division truncates, and dividing one by 0 gives 0.
#pragma once

#include "quadrel/core/Builder.hpp"

namespace quadrel::core {

/// A tensor, or a number beside one.
struct Operand {
  Operand(Value tensor) : value(std::move(tensor)) {}
  Operand(Number number) : value(number) {}
  template <typename Plain>
    requires std::is_arithmetic_v<Plain>
  Operand(Plain number) : value(Number(number)) {}

  std::variant<Value, Number> value;
};

/// The pointwise op of that name. The functions below show every name.
QUADREL_API Value map(std::string_view name, const std::vector<Operand> &operands);

/// A float becomes an integer towards zero, saturating, with NaN as 0.
QUADREL_API Value convert(const Value &x, DType type);
/// The same bits, as another type of the same size.
QUADREL_API Value bitcast(const Value &x, DType type);
/// Rounds to a type that is for storage alone, such as an 8-bit float, and gives its bits as u8.
/// With `saturate`, what is too large for a float becomes its largest finite value.
QUADREL_API Value encode(const Value &x, DType type, bool saturate = true);
/// The numbers that such bits stand for, as f32, i8 or u8.
QUADREL_API Value decode(const Value &bits, DType type);

inline Value abs(const Value &x) { return map("abs", {x}); }
inline Value sign(const Value &x) { return map("sign", {x}); }
inline Value relu(const Value &x) { return map("relu", {x}); }
inline Value floor(const Value &x) { return map("floor", {x}); }
inline Value ceil(const Value &x) { return map("ceil", {x}); }
inline Value round(const Value &x) { return map("round", {x}); }
inline Value sqrt(const Value &x) { return map("sqrt", {x}); }
inline Value rsqrt(const Value &x) { return map("rsqrt", {x}); }
inline Value exp(const Value &x) { return map("exp", {x}); }
inline Value expm1(const Value &x) { return map("expm1", {x}); }
inline Value log(const Value &x) { return map("log", {x}); }
inline Value log1p(const Value &x) { return map("log1p", {x}); }
inline Value sin(const Value &x) { return map("sin", {x}); }
inline Value cos(const Value &x) { return map("cos", {x}); }
inline Value tan(const Value &x) { return map("tan", {x}); }
inline Value asin(const Value &x) { return map("asin", {x}); }
inline Value acos(const Value &x) { return map("acos", {x}); }
inline Value atan(const Value &x) { return map("atan", {x}); }
inline Value sinh(const Value &x) { return map("sinh", {x}); }
inline Value cosh(const Value &x) { return map("cosh", {x}); }
inline Value tanh(const Value &x) { return map("tanh", {x}); }
inline Value asinh(const Value &x) { return map("asinh", {x}); }
inline Value acosh(const Value &x) { return map("acosh", {x}); }
inline Value atanh(const Value &x) { return map("atanh", {x}); }
inline Value erf(const Value &x) { return map("erf", {x}); }
inline Value sigmoid(const Value &x) { return map("sigmoid", {x}); }
inline Value gelu(const Value &x) { return map("gelu", {x}); }
inline Value geluTanh(const Value &x) { return map("gelu_tanh", {x}); }
inline Value operator-(const Value &x) { return map("neg", {x}); }
/// Logical on bools and bitwise on integers, as are &, | and ^.
inline Value operator~(const Value &x) { return map("not", {x}); }

inline Value operator+(const Operand &a, const Operand &b) { return map("add", {a, b}); }
inline Value operator-(const Operand &a, const Operand &b) { return map("sub", {a, b}); }
inline Value operator*(const Operand &a, const Operand &b) { return map("mul", {a, b}); }
inline Value operator/(const Operand &a, const Operand &b) { return map("div", {a, b}); }
inline Value operator%(const Operand &a, const Operand &b) { return map("rem", {a, b}); }
inline Value operator&(const Operand &a, const Operand &b) { return map("and", {a, b}); }
inline Value operator|(const Operand &a, const Operand &b) { return map("or", {a, b}); }
inline Value operator^(const Operand &a, const Operand &b) { return map("xor", {a, b}); }
inline Value operator<<(const Operand &a, const Operand &b) { return map("shl", {a, b}); }
inline Value operator>>(const Operand &a, const Operand &b) { return map("shr", {a, b}); }
inline Value pow(const Operand &a, const Operand &b) { return map("pow", {a, b}); }
inline Value minimum(const Operand &a, const Operand &b) { return map("min", {a, b}); }
inline Value maximum(const Operand &a, const Operand &b) { return map("max", {a, b}); }

inline Value equal(const Operand &a, const Operand &b) { return map("eq", {a, b}); }
inline Value notEqual(const Operand &a, const Operand &b) { return map("ne", {a, b}); }
inline Value operator<(const Operand &a, const Operand &b) { return map("lt", {a, b}); }
inline Value operator<=(const Operand &a, const Operand &b) { return map("le", {a, b}); }
inline Value operator>(const Operand &a, const Operand &b) { return map("lt", {b, a}); }
inline Value operator>=(const Operand &a, const Operand &b) { return map("le", {b, a}); }

inline Value select(const Value &condition, const Operand &ifTrue, const Operand &ifFalse) {
  return map("select", {condition, ifTrue, ifFalse});
}

} // namespace quadrel::core
