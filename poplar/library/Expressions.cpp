#include "poplar/library/Expressions.hpp"

#include <numbers>

namespace quadrel::detail {
namespace {

using enum ir::Pointwise;
using expr::BinaryOpType;
using expr::UnaryOpType;
using ir::scalarLike;

#define QUADREL_NAME(Class, ENUMERATOR, function) #function,
constexpr const char *unaryNames[] = {QUADREL_UNARY_OPERATIONS(QUADREL_NAME)};
constexpr const char *binaryNames[] = {QUADREL_BINARY_OPERATIONS(QUADREL_NAME)};
#undef QUADREL_NAME

DType integerType(Value x, bool isSigned) {
  if (!isInteger(x.dtype()))
    fail("expected integers, found {}", toString(x.dtype()));
  return isSigned == isSignedInteger(x.dtype())
             ? x.dtype()
             : static_cast<DType>(static_cast<int>(x.dtype()) + (isSigned ? -1 : 1));
}

Value shiftRight(Value x, Value count, bool extendsSign) {
  const DType as = integerType(x, extendsSign);
  if (count.dtype() != x.dtype())
    fail("expected one type, found {} and {}", toString(x.dtype()), toString(count.dtype()));
  return ir::bitcast(compute(Shr, ir::bitcast(x, as), ir::bitcast(count, as)), x.dtype());
}

/// Adds neighbouring fields of 1, 2, 4 and more bits.
Value countOnes(Value x) {
  const int64_t bits = sizeOf(integerType(x, false)) * 8;
  const auto number = [&](uint64_t value) {
    return ir::constant(*x.function, Scalar{x.dtype(), value >> (64 - bits)});
  };
  for (int64_t width = 1; width < bits; width *= 2) {
    const Value mask = number(~uint64_t{0} / ((uint64_t{1} << width) + 1));
    x = compute(And, x, mask) + compute(And, shiftRight(x, scalarLike(x, width), false), mask);
  }
  return x;
}

Value isNegative(Value x) {
  const Value bits = ir::bitcast(ir::convert(x, DType::F32), DType::I32);
  return compute(Lt, bits, scalarLike(bits, 0));
}

Value withSignOf(Value x, Value size) { return ir::select(isNegative(x), -size, size); }

Value angleOf(Value y, Value x) {
  const Value a = compute(Abs, y);
  const Value b = compute(Abs, x);
  const Value zero = scalarLike(x, 0);
  const Value tangent = ir::select(compute(Eq, a, b), compute(Sign, a), a / b);
  const Value acute = compute(Atan, ir::select(compute(Eq, tangent, zero), zero, tangent));
  return withSignOf(y, ir::select(isNegative(x), scalarLike(x, std::numbers::pi) - acute, acute));
}

Value truth(Value x) {
  if (x.dtype() != DType::Bool)
    fail("expected bools, found {}", toString(x.dtype()));
  return x;
}

Value unary(UnaryOpType type, Value x) {
  using T = UnaryOpType;
  static const std::map<T, ir::Pointwise> direct{
      {T::ABSOLUTE, Abs},    {T::ASIN, Asin},     {T::BITWISE_NOT, Not},
      {T::CEIL, Ceil},       {T::COS, Cos},       {T::ERF, Erf},
      {T::EXPONENT, Exp},    {T::FLOOR, Floor},   {T::EXPONENT_MINUS_ONE, Expm1},
      {T::GELU_ERF, Gelu},   {T::LOGARITHM, Log}, {T::LOGARITHM_ONE_PLUS, Log1p},
      {T::NEGATE, Neg},      {T::RELU, Relu},     {T::RSQRT, Rsqrt},
      {T::SIGMOID, Sigmoid}, {T::SIGNUM, Sign},   {T::SIN, Sin},
      {T::TAN, Tan},         {T::TANH, Tanh}};
  const auto infinity = [&] { return scalarLike(x, HUGE_VAL); };
  const auto whole = [&] { return compute(Floor, compute(Abs, x)); };
  switch (type) {
  case T::CBRT: {
    const Value size = compute(Abs, widen(x));
    return withSignOf(x, ir::convert(compute(Pow, size, scalarLike(size, 1.0 / 3)), x.dtype()));
  }
  case T::INVERSE:
    return scalarLike(x, 1) / x;
  case T::IS_FINITE:
    return compute(Lt, whole(), infinity());
  case T::IS_INF:
    return compute(Eq, whole(), infinity());
  case T::IS_NAN:
    return compute(Ne, x, x);
  case T::LOGICAL_NOT:
    return compute(Not, truth(x));
  case T::POPCOUNT:
    return countOnes(x);
  case T::ROUND: {
    // A tie goes away from zero.
    const Value down = whole();
    const Value goesUp = compute(Le, scalarLike(x, 0.5), compute(Abs, x) - down);
    return withSignOf(x, down + ir::convert(goesUp, x.dtype()));
  }
  case T::SQRT:
    return isFloat(x.dtype()) ? compute(Sqrt, x)
                              : ir::convert(compute(Sqrt, ir::convert(x, DType::F64)), x.dtype());
  case T::SQUARE:
    return x * x;
  case T::TRUNC:
    return withSignOf(x, whole());
  default:
    return compute(direct.at(type), x);
  }
}

Value binary(BinaryOpType type, Value a, Value b) {
  using T = BinaryOpType;
  static const std::map<T, ir::Pointwise> direct{
      {T::ADD, Add},     {T::BITWISE_AND, And},    {T::BITWISE_OR, Or},  {T::BITWISE_XOR, Xor},
      {T::DIVIDE, Div},  {T::LESS_THAN_EQUAL, Le}, {T::EQUAL, Eq},       {T::LESS_THAN, Lt},
      {T::MAXIMUM, Max}, {T::MINIMUM, Min},        {T::MULTIPLY, Mul},   {T::NOT_EQUAL, Ne},
      {T::POWER, Pow},   {T::REMAINDER, Rem},      {T::SHIFT_LEFT, Shl}, {T::SUBTRACT, Sub}};
  if (a.dtype() != b.dtype())
    fail("expected operands of one type, found {} and {}", mapped::cppNameOf(a.dtype()),
         mapped::cppNameOf(b.dtype()));
  switch (type) {
  case T::ATAN2:
    return ir::convert(angleOf(widen(a), widen(b)), a.dtype());
  case T::BITWISE_XNOR:
    return compute(Not, compute(Xor, a, b));
  case T::GREATER_THAN:
    return compute(Lt, b, a);
  case T::GREATER_THAN_EQUAL:
    return compute(Le, b, a);
  case T::LOGICAL_AND:
    return compute(And, truth(a), b);
  case T::LOGICAL_OR:
    return compute(Or, truth(a), b);
  case T::SHIFT_RIGHT:
  case T::SHIFT_RIGHT_SIGN_EXTEND:
    return shiftRight(a, b, type != T::SHIFT_RIGHT);
  default:
    return compute(direct.at(type), a, b);
  }
}

bool compares(const Term &term) {
  using enum BinaryOpType;
  const auto type = BinaryOpType(term.which);
  return term.kind == Term::Kind::Binary &&
         (type == EQUAL || type == NOT_EQUAL || type == LESS_THAN || type == LESS_THAN_EQUAL ||
          type == GREATER_THAN || type == GREATER_THAN_EQUAL);
}

/// How many of the first operands share a type. A Select's condition has its own.
size_t typedOperands(const Term &term) {
  const bool selects = term.kind == Term::Kind::Ternary &&
                       expr::TernaryOpType(term.which) == expr::TernaryOpType::SELECT;
  return selects ? 2 : term.operands.size();
}

/// A float, or an integer of 32 bits if those hold it.
DType ownTypeOf(const Number &number) {
  using enum DType;
  if (number.numbers().kind == Numbers::Kind::Real)
    return F32;
  const double real = scalarOf(number, F64).real();
  if (number.numbers().kind == Numbers::Kind::Signed)
    return real < INT32_MIN || real > INT32_MAX ? I64 : I32;
  return real > UINT32_MAX ? U64 : U32;
}

/// Terms may share operands, so it remembers what it has found of each.
class Evaluator {
public:
  Evaluator(Call &call, const std::vector<Tensor> &tensors)
      : call_(call), tensors_(tensors), read_(tensors.size()) {}

  Value evaluate(const Term &term, std::optional<DType> wanted) {
    const std::optional<DType> own = typeOfNumbers(term);
    if (!own || !wanted || compares(term))
      wanted = own;
    const auto [entry, isNew] = values_.try_emplace({&term, wanted});
    if (isNew)
      entry->second = apply(term, wanted);
    return entry->second;
  }

private:
  /// `wanted` is set if the term is made of numbers alone.
  Value apply(const Term &term, std::optional<DType> wanted) {
    const auto &operands = term.operands;
    if (term.kind == Term::Kind::PlaceHolder)
      return tensor(term.which);
    if (term.kind == Term::Kind::Const)
      return term.type == HALF ? number(scalarOf(term.value, DType::F16).real(), *wanted)
                               : number(term.value, *wanted);
    if (term.kind == Term::Kind::Cast)
      return ir::convert(evaluate(*operands[0], {}), dtypeOf(term.type));
    if (term.kind == Term::Kind::Unary)
      return unary(UnaryOpType(term.which), evaluate(*operands[0], wanted));

    // Operands that have a type go first, and give it to the numbers.
    std::vector<Value> values(operands.size());
    for (const bool areNumbers : {false, true})
      for (size_t i = 0; i < typedOperands(term); ++i)
        if (typeOfNumbers(*operands[i]).has_value() == areNumbers)
          wanted = (values[i] = evaluate(*operands[i], wanted)).dtype();
    if (term.kind == Term::Kind::Binary)
      return binary(BinaryOpType(term.which), values[0], values[1]);
    if (typedOperands(term) == 2)
      return ir::select(truth(evaluate(*operands[2], DType::Bool)), values[0], values[1]);
    return compute(Min, compute(Max, values[0], values[1]), values[2]);
  }

  /// The widest own type of a term's numbers; none if a tensor or a Cast gives it a type.
  std::optional<DType> typeOfNumbers(const Term &term) {
    if (term.kind == Term::Kind::PlaceHolder || term.kind == Term::Kind::Cast)
      return {};
    if (term.kind == Term::Kind::Const)
      return term.type == HALF ? DType::F16 : ownTypeOf(term.value);
    const auto [entry, isNew] = types_.try_emplace(&term);
    std::optional<DType> &widest = entry->second;
    // A half is there only because it was asked for, so it wins over a plain number's float.
    const auto width = [](DType type) {
      return std::tuple(type == DType::F16, isFloat(type), sizeOf(type));
    };
    for (size_t i = 0; isNew && i < typedOperands(term); ++i) {
      const std::optional<DType> own = typeOfNumbers(*term.operands[i]);
      if (!own)
        return widest = own;
      if (!widest || width(*own) > width(*widest))
        widest = own;
    }
    return widest;
  }

  Value tensor(unsigned place) {
    if (place == 0 || place > tensors_.size())
      fail("the expression uses _{}, and is given {} tensors", place, tensors_.size());
    std::optional<Value> &value = read_[place - 1];
    if (!value)
      value = call_.read(tensors_[place - 1]);
    return *value;
  }

  Value number(const Number &given, DType type) {
    const double real = scalarOf(given, DType::F64).real();
    if (!isFloat(type) && real != std::floor(real))
      fail("the number {} meets {}, and is not whole", real, mapped::cppNameOf(type));
    return ir::constant(call_.function(), scalarOf(given, type));
  }

  Call &call_;
  const std::vector<Tensor> &tensors_;
  std::vector<std::optional<Value>> read_;
  std::map<const Term *, std::optional<DType>> types_;
  std::map<std::pair<const Term *, std::optional<DType>>, Value> values_;
};

} // namespace

Value evaluate(Call &call, const expr::Expr &expression, const std::vector<Tensor> &tensors,
               std::optional<DType> wanted) {
  return Evaluator(call, tensors).evaluate(Access::term(expression), wanted);
}

std::string_view nameOf(const expr::Expr &expression) {
  const Term &term = Access::term(expression);
  if (std::ranges::any_of(term.operands, [](const auto &each) { return !each->operands.empty(); }))
    return "map";
  if (term.kind == Term::Kind::Unary || term.kind == Term::Kind::Binary)
    return term.kind == Term::Kind::Unary ? unaryNames[term.which] : binaryNames[term.which];
  return term.kind == Term::Kind::Cast ? "cast" : "map";
}

} // namespace quadrel::detail
