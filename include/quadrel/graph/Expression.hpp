// Element-wise arithmetic as a tree, for ops::map: `(_1 + _2) * 0.5f`, `Select(_1, Const(0), _2)`.
#pragma once

#include "quadrel/graph/Basics.hpp"

// Each entry is an expression's class, its enumerator, and the function that applies it to tensors.
#define QUADREL_UNARY_OPERATIONS(X)                                                                \
  X(Abs, ABSOLUTE, abs)                                                                            \
  X(Asin, ASIN, asin)                                                                              \
  X(BitwiseNot, BITWISE_NOT, bitwiseNot)                                                           \
  X(Cbrt, CBRT, cbrt)                                                                              \
  X(Ceil, CEIL, ceil)                                                                              \
  X(Cos, COS, cos)                                                                                 \
  X(Erf, ERF, erf)                                                                                 \
  X(Exp, EXPONENT, exp)                                                                            \
  X(Expm1, EXPONENT_MINUS_ONE, expm1)                                                              \
  X(Floor, FLOOR, floor)                                                                           \
  X(GeluErf, GELU_ERF, geluErf)                                                                    \
  X(Inv, INVERSE, inv)                                                                             \
  X(IsFinite, IS_FINITE, isFinite)                                                                 \
  X(IsInf, IS_INF, isInf)                                                                          \
  X(IsNaN, IS_NAN, isNaN)                                                                          \
  X(Log, LOGARITHM, log)                                                                           \
  X(Log1p, LOGARITHM_ONE_PLUS, log1p)                                                              \
  X(Not, LOGICAL_NOT, logicalNot)                                                                  \
  X(Neg, NEGATE, neg)                                                                              \
  X(Popcount, POPCOUNT, popcount)                                                                  \
  X(Relu, RELU, relu)                                                                              \
  X(Round, ROUND, round)                                                                           \
  X(Rsqrt, RSQRT, rsqrt)                                                                           \
  X(Sigmoid, SIGMOID, sigmoid)                                                                     \
  X(Signum, SIGNUM, signum)                                                                        \
  X(Sin, SIN, sin)                                                                                 \
  X(Sqrt, SQRT, sqrt)                                                                              \
  X(Square, SQUARE, square)                                                                        \
  X(Tan, TAN, tan)                                                                                 \
  X(Tanh, TANH, tanh)                                                                              \
  X(Trunc, TRUNC, trunc)

#define QUADREL_BINARY_OPERATIONS(X)                                                               \
  X(Add, ADD, add)                                                                                 \
  X(Atan2, ATAN2, atan2)                                                                           \
  X(BitwiseAnd, BITWISE_AND, bitwiseAnd)                                                           \
  X(BitwiseOr, BITWISE_OR, bitwiseOr)                                                              \
  X(BitwiseXor, BITWISE_XOR, bitwiseXor)                                                           \
  X(BitwiseXnor, BITWISE_XNOR, bitwiseXnor)                                                        \
  X(Divide, DIVIDE, div)                                                                           \
  X(Equal, EQUAL, eq)                                                                              \
  X(Gte, GREATER_THAN_EQUAL, gteq)                                                                 \
  X(Gt, GREATER_THAN, gt)                                                                          \
  X(Lte, LESS_THAN_EQUAL, lteq)                                                                    \
  X(Lt, LESS_THAN, lt)                                                                             \
  X(And, LOGICAL_AND, logicalAnd)                                                                  \
  X(Or, LOGICAL_OR, logicalOr)                                                                     \
  X(Max, MAXIMUM, max)                                                                             \
  X(Min, MINIMUM, min)                                                                             \
  X(Mul, MULTIPLY, mul)                                                                            \
  X(NotEqual, NOT_EQUAL, neq)                                                                      \
  X(Pow, POWER, pow)                                                                               \
  X(Rem, REMAINDER, rem)                                                                           \
  X(Shl, SHIFT_LEFT, shiftLeft)                                                                    \
  X(Shr, SHIFT_RIGHT, shiftRight)                                                                  \
  X(ShrSE, SHIFT_RIGHT_SIGN_EXTEND, shiftRightSignExtend)                                          \
  X(Sub, SUBTRACT, sub)

namespace quadrel {
namespace expr {

#define QUADREL_ENUMERATOR(Class, ENUMERATOR, function) ENUMERATOR,
enum class UnaryOpType : std::uint8_t { QUADREL_UNARY_OPERATIONS(QUADREL_ENUMERATOR) };
enum class BinaryOpType : std::uint8_t { QUADREL_BINARY_OPERATIONS(QUADREL_ENUMERATOR) };
#undef QUADREL_ENUMERATOR
enum class TernaryOpType : std::uint8_t { CLAMP, SELECT };

} // namespace expr

namespace detail {

struct Term {
  enum class Kind : std::uint8_t { PlaceHolder, Const, Cast, Unary, Binary, Ternary };

  Kind kind;
  /// A place holder's number, or an operation's enumerator.
  unsigned which;
  Number value;
  Type type;
  std::vector<std::shared_ptr<const Term>> operands;
};

} // namespace detail

namespace expr {

/// A number is cast to the type of the tensor that it meets, and must be whole if that type is.
class Expr {
public:
  template <typename T, typename = typename std::enable_if<std::is_arithmetic<T>::value>::type>
  Expr(T value) : term_(new detail::Term{Kind::Const, 0, value, Type(), {}}) {}
  Expr(const Expr &) = default;
  Expr &operator=(const Expr &) = default;
  virtual ~Expr() = default;

  std::unique_ptr<Expr> clone() const { return std::unique_ptr<Expr>(new Expr(*this)); }

protected:
  using Kind = detail::Term::Kind;

  template <typename Which>
  Expr(Kind kind, Which which, std::initializer_list<Expr> operands, Type type = Type(),
       detail::Number value = 0) {
    detail::Term term{kind, static_cast<unsigned>(which), value, type, {}};
    for (const Expr &operand : operands)
      term.operands.push_back(operand.term_);
    term_ = std::make_shared<detail::Term>(std::move(term));
  }

private:
  friend struct detail::Access;

  std::shared_ptr<const detail::Term> term_;
};

/// Holds any expression.
using Any = Expr;

struct Const : Expr {
  template <typename T, typename = detail::IfNumber<T>> explicit Const(T value) : Expr(value) {}
};
/// It is rounded to a half, and among other numbers it makes the result one.
struct ConstHalf : Expr {
  template <typename T, typename = detail::IfNumber<T>>
  explicit ConstHalf(T value) : Expr(Kind::Const, 0, {}, HALF, value) {}
};

/// One of the tensors that the expression is applied to, counted from 1.
struct PlaceHolder : Expr {
  explicit PlaceHolder(unsigned index) : Expr(Kind::PlaceHolder, index, {}) {}
};

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-throwing-static-initialization)
const PlaceHolder _1(1), _2(2), _3(3), _4(4), _5(5), _6(6), _7(7), _8(8), _9(9), _10(10), _11(11),
    _12(12);
// NOLINTEND(bugprone-reserved-identifier, bugprone-throwing-static-initialization)

struct Cast : Expr {
  Cast(const Expr &a, Type type) : Expr(Kind::Cast, 0, {a}, type) {}
};
struct UnaryOp : Expr {
  UnaryOp(UnaryOpType type, const Expr &a) : Expr(Kind::Unary, type, {a}) {}
};
struct BinaryOp : Expr {
  BinaryOp(BinaryOpType type, const Expr &a, const Expr &b) : Expr(Kind::Binary, type, {a, b}) {}
};
struct TernaryOp : Expr {
  TernaryOp(TernaryOpType type, const Expr &a, const Expr &b, const Expr &c)
      : Expr(Kind::Ternary, type, {a, b, c}) {}
};

// NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming)
// The unary ones are functions, since with a class Neg(Neg(_1)) would be a copy of Neg(_1).
#define QUADREL_UNARY(Class, ENUMERATOR, function)                                                 \
  inline UnaryOp Class(const Expr &a) { return {UnaryOpType::ENUMERATOR, a}; }
#define QUADREL_BINARY(Class, ENUMERATOR, function)                                                \
  struct Class : BinaryOp {                                                                        \
    Class(const Expr &a, const Expr &b) : BinaryOp(BinaryOpType::ENUMERATOR, a, b) {}              \
  };
#define QUADREL_OPERATOR(symbol, Class)                                                            \
  inline Class operator symbol(const Expr &a, const Expr &b) { return {a, b}; }
QUADREL_UNARY_OPERATIONS(QUADREL_UNARY)
QUADREL_BINARY_OPERATIONS(QUADREL_BINARY)
QUADREL_OPERATOR(+, Add)
QUADREL_OPERATOR(-, Sub)
QUADREL_OPERATOR(*, Mul)
QUADREL_OPERATOR(/, Divide)
QUADREL_OPERATOR(%, Rem)
QUADREL_OPERATOR(&, BitwiseAnd)
QUADREL_OPERATOR(|, BitwiseOr)
QUADREL_OPERATOR(^, BitwiseXor)
QUADREL_OPERATOR(<<, Shl)
QUADREL_OPERATOR(>>, Shr)
QUADREL_OPERATOR(&&, And)
QUADREL_OPERATOR(||, Or)
QUADREL_OPERATOR(==, Equal)
QUADREL_OPERATOR(!=, NotEqual)
QUADREL_OPERATOR(<, Lt)
QUADREL_OPERATOR(<=, Lte)
QUADREL_OPERATOR(>, Gt)
QUADREL_OPERATOR(>=, Gte)
#undef QUADREL_UNARY
#undef QUADREL_BINARY
#undef QUADREL_OPERATOR
// NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming)

inline UnaryOp operator-(const Expr &a) { return Neg(a); }
inline UnaryOp operator!(const Expr &a) { return Not(a); }
inline UnaryOp operator~(const Expr &a) { return BitwiseNot(a); }

struct Select : TernaryOp {
  Select(const Expr &ifTrue, const Expr &ifFalse, const Expr &condition)
      : TernaryOp(TernaryOpType::SELECT, ifTrue, ifFalse, condition) {}
};
struct Clamp : TernaryOp {
  Clamp(const Expr &a, const Expr &low, const Expr &high)
      : TernaryOp(TernaryOpType::CLAMP, a, low, high) {}
};

} // namespace expr
} // namespace quadrel
