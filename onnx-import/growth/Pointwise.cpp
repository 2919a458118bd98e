// Operators whose elements do not meet. They compute on the padding too, which harms nothing.

#include "onnx-import/growth/OpenRules.hpp"

#include <cmath>

namespace quadrel::importer {
namespace {

Results pointwise(Operation &op) { return usualResult(op, broadcastInputs(op)); }

/// For a function of one tensor that takes 0 to 0.
Results keepZeros(Operation &op) { return usualResult(op, dimsOf(op.tensor(0))); }

Results cast(Operation &op) {
  const Tensor x = op.tensor(0);
  const Tensor y = usualResult(op, dimsOf(x));
  // A type of exponents alone has no zero.
  const bool keepsZeros = x.type != DType::F8E8M0 && y.type != DType::F8E8M0;
  return keepsZeros ? y : withDims(y, withAnyPadding(y.dims));
}

/// Whether the input is one constant that takes 0 to 0, as a factor or as a divisor.
bool isPlainFactor(Operation &op, size_t input) {
  const Tensor factor = op.tensor(input);
  if (factor.isOpen() || factor.value.type().size() != 1)
    return false;
  const std::optional<Array> known = op.builder().peek(factor.value);
  return known && std::isnormal(Scalar::at(*known, 0).real());
}

template <bool commutes> Results scale(Operation &op) {
  Dims dims = broadcastInputs(op);
  for (size_t side = 0; side < (commutes ? 2 : 1); ++side)
    if (isPlainFactor(op, 1 - side))
      std::ranges::copy_backward(dimsOf(op.tensor(side)), dims.end());
  return usualResult(op, dims);
}

/// With one scale for the whole tensor.
Results quantise(Operation &op) {
  requireClosedInputs(op, 1);
  if (op.tensor(1).value.type().size() != 1 || op.integer("block_size", 0) != 0)
    op.lengths().refuse("it has several scales for a tensor whose size varies with the length");
  return usualResult(op, withAnyPadding(dimsOf(op.tensor(0))));
}

/// Positions count from the start of each axis, so the padding moves none.
Results triangle(Operation &op) {
  requireClosedInputs(op, 1);
  return keepZeros(op);
}

Results clip(Operation &op) {
  requireClosedInputs(op, 1);
  return usualResult(op, withAnyPadding(dimsOf(op.tensor(0))));
}

} // namespace

Rules openPointwiseRules() {
  Rules rules{{"Abs", keepZeros},
              {"Cast", cast},
              {"CastLike", cast},
              {"Clip", clip},
              {"DequantizeLinear", quantise},
              {"Div", scale<false>},
              {"Identity", keepZeros},
              {"Mul", scale<true>},
              {"Neg", keepZeros},
              {"QuantizeLinear", quantise},
              {"Relu", keepZeros},
              {"Trilu", triangle},
              {"com.microsoft.Trilu", triangle}};
  for (const char *op : {"Acos",        "Acosh",     "Add",        "And",       "Asin",
                         "Asinh",       "Atan",      "Atanh",      "BitShift",  "BitwiseAnd",
                         "BitwiseNot",  "BitwiseOr", "BitwiseXor", "Ceil",      "Celu",
                         "Cos",         "Cosh",      "Elu",        "Equal",     "Erf",
                         "Exp",         "Floor",     "Gelu",       "Greater",   "GreaterOrEqual",
                         "HardSigmoid", "IsInf",     "IsNaN",      "LeakyRelu", "Less",
                         "LessOrEqual", "Log",       "Max",        "Mean",      "Min",
                         "Mod",         "Not",       "Or",         "Pow",       "Reciprocal",
                         "Round",       "Selu",      "Shrink",     "Sigmoid",   "Sign",
                         "Sin",         "Sinh",      "Softplus",   "Sqrt",      "Sub",
                         "Sum",         "Tan",       "Tanh",       "Where",     "Xor"})
    rules.emplace_back(op, pointwise);
  for (const char *op : {"com.microsoft.BiasGelu", "com.microsoft.FastGelu", "com.microsoft.Gelu",
                         "com.microsoft.QuickGelu"})
    rules.emplace_back(op, pointwise);
  return rules;
}

} // namespace quadrel::importer
