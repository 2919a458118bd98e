// Arithmetic, logic and activations.

#include "onnx-import/rules/Activations.hpp"
#include "onnx-import/rules/LowBit.hpp"
#include "onnx-import/rules/Rules.hpp"

namespace quadrel::importer {
namespace {

using enum Pointwise;

template <Pointwise kind> Results mapOne(Operation &op) { return unary(kind, op.in(0)); }
template <Pointwise kind> Results mapTwo(Operation &op) { return binary(kind, op.in(0), op.in(1)); }
template <Pointwise kind> Results mapSwapped(Operation &op) {
  return binary(kind, op.in(1), op.in(0));
}

Value combineAll(Operation &op, Pointwise kind) {
  Value result = op.in(0);
  for (size_t i = 1; i < op.inputCount(); ++i)
    result = binary(kind, result, op.in(i));
  return result;
}

/// In f32 if they are halves, where a partial sum may overflow though the result does not.
Value wideSum(Operation &op) {
  Value sum = widen(op.in(0));
  for (size_t i = 1; i < op.inputCount(); ++i)
    sum = sum + widen(op.in(i));
  return sum;
}

Results sumOfInputs(Operation &op) {
  return op.inputCount() <= 2 ? combineAll(op, Add) : ir::convert(wideSum(op), op.in(0).dtype());
}

Results meanOfInputs(Operation &op) {
  return ir::convert(wideSum(op) / op.inputCount(), op.in(0).dtype());
}

/// Exact, by repeated squaring.
Value integerPower(Value base, Value exponent) {
  exponent = ir::convert(exponent, DType::I64);
  const Value negative = less(exponent, 0);
  // Past 63, and below 0, only bases of -1, 0 and 1 have a power that is an integer in range.
  const Value bits = where(negative | less(63, exponent), (exponent & 1) + 62, exponent);
  Value result = ir::scalarLike(base, 1);
  Value square = base;
  for (int bit = 0; bit < 6; ++bit) {
    result = where(unequal(bits & (1 << bit), 0), result * square, result);
    square = square * square;
  }
  return where(negative & unequal(abs(base), 1), 0, result);
}

Results power(Operation &op) {
  const Value base = op.in(0);
  const Value exponent = op.in(1);
  const DType type = base.dtype();
  if (isInteger(type) && isInteger(exponent.dtype()))
    return integerPower(base, exponent);
  // F32 would round a large odd exponent to an even one.
  const bool isLong = isInteger(exponent.dtype()) && sizeOf(exponent.dtype()) > 2;
  DType working = isFloat(type) && !isLong ? accumulatorOf(type) : DType::F64;
  if (exponent.dtype() == type)
    working = type;
  // The compiler finds norms by their squares, so an exponent that the base's type holds takes it.
  if (const auto known = op.builder().peek(exponent); known && known->size() == 1 && isFloat(type))
    if (const double value = Scalar::at(*known, 0).real();
        Scalar::ofReal(type, value).real() == value)
      return binary(Pow, base, ir::reshape(ir::scalarLike(base, value), exponent.shape()));
  return ir::convert(binary(Pow, ir::convert(base, working), ir::convert(exponent, working)), type);
}

Results modulo(Operation &op) {
  const Value divisor = op.in(1);
  const Value rest = op.in(0) % divisor;
  if (op.flag("fmod"))
    return rest;
  const Value negative = less(divisor, 0);
  const Value zero = where(negative, ir::scalarLike(rest, -0.0), 0);
  return where(equal(rest, 0), zero, where(equal(less(rest, 0), negative), rest, rest + divisor));
}

Results clip(Operation &op) {
  Value x = op.in(0);
  if (op.opset() < 11)
    return clamp(x, op.real("min"), op.real("max"));
  if (op.has(1))
    x = maximum(x, op.scalar(1));
  return op.has(2) ? minimum(x, op.scalar(2)) : x;
}

Results isInfinite(Operation &op) {
  Value x = decode(op.tensor(0));
  // A kernel carries a half in f32, where it has yet to overflow. A bitcast rounds it.
  if (isHalf(x.dtype()))
    x = ir::bitcast(ir::bitcast(x, DType::U16), x.dtype());
  const bool negative = op.flag("detect_negative");
  if (negative == op.flag("detect_positive"))
    return negative ? equal(abs(x), infinity) : less(x, x);
  return equal(x, negative ? -infinity : infinity);
}

Results bitShift(Operation &op) {
  const bool left = op.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return binary(left ? Shl : Shr, op.in(0), op.in(1));
}

Results learnedRelu(Operation &op) {
  const Value x = op.in(0);
  const Value slope = op.in(1);
  const bool perChannel = op.isSet(slopePerChannel) && slope.rank() == 1 && x.rank() > 2;
  return leakyRelu(x, perChannel ? alongAxis(slope, 1, x.rank()) : slope);
}

/// The standard's body casts the attributes to the input's type, which may be an integer.
Results shrink(Operation &op) {
  const DType type = op.in(0).dtype();
  const Value x = isFloat(type) ? op.in(0) : ir::convert(op.in(0), DType::F64);
  const double limit = op.real("lambd");
  const double bias = op.real("bias");
  return ir::convert(where(less(x, -limit), x + bias, where(less(limit, x), x - bias, 0)), type);
}

/// The standard's body is wrong for a negative alpha.
Results celu(Operation &op) {
  const Value x = op.in(0);
  const double alpha = op.real("alpha");
  return where(less(x, 0), unary(Expm1, x / alpha) * alpha, x);
}

Results gelu(Operation &op) {
  return unary(op.choice("approximate", {"none", "tanh"}) == "tanh" ? GeluTanh : Gelu, op.in(0));
}

} // namespace

Rules pointwiseRules() {
  return {
      {"Abs", mapOne<Abs>},
      {"Acos", mapOne<Acos>},
      {"Acosh", mapOne<Acosh>},
      {"Add", mapTwo<Add>},
      {"And", mapTwo<And>},
      {"Asin", mapOne<Asin>},
      {"Asinh", mapOne<Asinh>},
      {"Atan", mapOne<Atan>},
      {"Atanh", mapOne<Atanh>},
      {"BitShift", bitShift},
      {"BitwiseAnd", mapTwo<And>},
      {"BitwiseNot", mapOne<Not>},
      {"BitwiseOr", mapTwo<Or>},
      {"BitwiseXor", mapTwo<Xor>},
      {"Ceil", mapOne<Ceil>},
      {"Celu", celu},
      {"Clip", clip},
      {"Cos", mapOne<Cos>},
      {"Cosh", mapOne<Cosh>},
      {"Div", mapTwo<Div>},
      {"Elu", [](Operation &op) -> Results { return elu(op.in(0), op.real("alpha")); }},
      {"Equal", mapTwo<Eq>},
      {"Erf", mapOne<Erf>},
      {"Exp", mapOne<Exp>},
      {"Expm1", mapOne<Expm1>},
      {"Floor", mapOne<Floor>},
      {"Gelu", gelu},
      {"Greater", mapSwapped<Lt>},
      {"GreaterOrEqual", mapSwapped<Le>},
      {"HardSigmoid",
       [](Operation &op) -> Results {
         return hardSigmoid(op.in(0), op.real("alpha"), op.real("beta"));
       }},
      {"IsInf", isInfinite},
      {"IsNaN", [](Operation &op) -> Results { return isNan(decode(op.tensor(0))); }},
      {"LeakyRelu", [](Operation &op) -> Results { return leakyRelu(op.in(0), op.real("alpha")); }},
      {"Less", mapTwo<Lt>},
      {"LessOrEqual", mapTwo<Le>},
      {"Log", mapOne<Log>},
      {"Log1p", mapOne<Log1p>},
      {"Max", [](Operation &op) -> Results { return combineAll(op, Max); }},
      {"Mean", meanOfInputs},
      {"Min", [](Operation &op) -> Results { return combineAll(op, Min); }},
      {"Mod", modulo},
      {"Mul", mapTwo<Mul>},
      {"Neg", mapOne<Neg>},
      {"Not", mapOne<Not>},
      {"Or", mapTwo<Or>},
      {"PRelu", learnedRelu},
      {"Pow", power},
      {"Reciprocal", [](Operation &op) -> Results { return 1 / op.in(0); }},
      {"Relu", mapOne<Relu>},
      {"Round", mapOne<Round>},
      {"Selu",
       [](Operation &op) -> Results { return elu(op.in(0), op.real("alpha")) * op.real("gamma"); }},
      {"Shrink", shrink},
      {"Sigmoid", mapOne<Sigmoid>},
      {"Sign", mapOne<Sign>},
      {"Sin", mapOne<Sin>},
      {"Sinh", mapOne<Sinh>},
      {"Softplus", [](Operation &op) -> Results { return softplus(op.in(0)); }},
      {"Sqrt", mapOne<Sqrt>},
      {"Sub", mapTwo<Sub>},
      {"Sum", sumOfInputs},
      {"Tan", mapOne<Tan>},
      {"Tanh", mapOne<Tanh>},
      {"Where", [](Operation &op) -> Results { return where(op.in(0), op.in(1), op.in(2)); }},
      {"Xor", mapTwo<Xor>},
  };
}

} // namespace quadrel::importer
