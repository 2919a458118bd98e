// Linear quantisation, and the operators that compute on its integers.

#include "onnx-import/rules/Quantised.hpp"

#include "onnx-import/rules/Activations.hpp"
#include "onnx-import/rules/LowBit.hpp"
#include "onnx-import/rules/Norms.hpp"
#include "onnx-import/rules/Rules.hpp"
#include "onnx-import/rules/Windows.hpp"

#include <bit>

namespace quadrel::importer {
namespace {

Value asReal(Value x) { return ir::convert(x, DType::F32); }

/// Rounds, shifts and saturates what has been divided by its scale.
Tensor quantise(Value steps, const std::optional<Value> &zero, DType type, bool saturate = true) {
  const auto range = integerRange(type);
  steps = widen(steps);
  if (range)
    steps = round(steps);
  if (zero) {
    const Value shift = ir::convert(*zero, steps.dtype());
    // Adding 0 would turn -0 into +0.
    steps = range ? steps + shift : where(equal(shift, 0), steps, steps + shift);
  }
  return encodeTensor(range ? clamp(steps, range->first, range->second) : steps, type, {saturate});
}

/// A scale or a zero point, shaped to broadcast against `x`.
Value spread(Operation &op, size_t input, Value x) {
  const Value parameter = decode(op.tensor(input));
  const int64_t block = op.integer("block_size", 0);
  op.ignore("axis");
  if (parameter.type().size() == 1)
    return ir::reshape(parameter, {});
  const int64_t axis = op.axis(x.rank(), 1);
  if (block == 0) {
    expectShape(parameter, {x.shape()[axis]}, "a scale or a zero point");
    return alongAxis(parameter, axis, x.rank());
  }
  if (block < 0)
    fail("expected a positive block_size, found {}", block);
  const int64_t size = std::min(block, std::max<int64_t>(x.shape()[axis], 1));
  expectShape(parameter, spliced(x.shape(), axis, axis + 1, {ceilDiv(x.shape()[axis], size)}),
              "a scale or a zero point");
  return spreadOverBlocks(parameter, axis, size, x.shape()[axis]);
}

Results quantiseLinear(Operation &op) {
  const Value x = op.in(0);
  const Value scale = spread(op, 1, x);
  const DType working = op.type("precision", isFloat(scale.dtype()) ? scale.dtype() : DType::F64);
  const DType type = op.type("output_dtype", op.has(2) ? op.tensor(2).type : DType::U8);
  if (op.has(2) && op.tensor(2).type != type)
    fail("its output_dtype is {}, but its zero point has {}", toString(type),
         toString(op.tensor(2).type));
  return quantise(ir::convert(x, working) / ir::convert(scale, working),
                  op.has(2) ? std::optional(spread(op, 2, x)) : std::nullopt, type,
                  op.flag("saturate", true));
}

/// Tells the matmuls that read `y` of its packed form, if it is a matrix of integers in blocks.
void notePacking(Operation &op, Value y) {
  const auto range = integerRange(op.tensor(0).type);
  const int64_t block = op.integer("block_size", 0);
  if (y.rank() != 2 || !range || range->second > 255 || block <= 0 || block % 4 != 0 ||
      op.tensor(1).type != y.dtype() || op.in(1).type().size() <= 1)
    return;
  const int64_t axis = op.axis(2, 1);
  if (block > y.shape()[axis] || (op.has(2) && op.tensor(2).value.shape() != op.in(1).shape()))
    return;
  const int64_t bits = std::bit_width(static_cast<uint64_t>(range->second - range->first));
  const auto unsignedRows = [&](size_t input) {
    const Value codes = ir::convert(decode(op.tensor(input)), DType::U8);
    return ir::moveAxis(range->first == 0 ? codes : codes + -range->first, axis, 1);
  };
  const Value scales = ir::moveAxis(op.in(1), axis, 1);
  const Shape &shape = scales.shape();
  const Value codes = padAxis(unsignedRows(0), 1, 0, (shape[1] * block) - y.shape()[axis]);
  const ir::PackedMatrix matrix{
      bits, packFields(ir::reshape(codes, {shape[0], shape[1], block}), bits), scales,
      op.has(2) ? unsignedRows(2) : filled(op.function(), DType::U8, shape, -range->first)};
  op.builder().body().packed.insert_or_assign(y.id, std::pair(matrix, axis));
}

Results dequantiseLinear(Operation &op) {
  Value x = asReal(decode(op.tensor(0)));
  if (op.has(2))
    x = x - asReal(spread(op, 2, x));
  const Value scale = spread(op, 1, x);
  const Value y = ir::convert(x * asReal(scale), op.type("output_dtype", scale.dtype()));
  notePacking(op, y);
  return y;
}

/// {u8 values, scale, zero point}, for a range that covers `x` and 0.
std::vector<Value> quantiseToFit(Value x) {
  const auto extreme = [&](Combine combine) {
    return ir::reshape(ir::reduce(combine, x, axisRange(0, x.rank())), {});
  };
  const Value low = minimum(extreme(Combine::Min), 0);
  const Value high = maximum(extreme(Combine::Max), 0);
  const Value scale = where(equal(low, high), 1, (high - low) / 255);
  const Value zero = quantise(-low / scale, {}, DType::U8).value;
  return {quantise(x / scale, zero, DType::U8).value, scale, zero};
}

Value centred(Value x, const std::optional<Value> &zero) {
  if (!isInteger(x.dtype()))
    fail("expected integers, found {}", toString(x.type()));
  const Value wide = ir::convert(x, DType::I32);
  return zero ? wide - ir::convert(*zero, DType::I32) : wide;
}

/// A scale or a zero point of a product's operand, whose vector form runs along `axis`.
Value forMatrix(Value parameter, int64_t axis) {
  if (parameter.type().size() == 1)
    return ir::reshape(parameter, {});
  return parameter.rank() == 1 && axis == -2 ? unsqueeze(parameter, 1) : parameter;
}

Value productScale(Operation &op, size_t a, size_t b) {
  return asReal(forMatrix(op.in(a), -2)) * asReal(forMatrix(op.in(b), -1));
}

/// To the scale that is input `scale`, and the zero point after it.
Tensor requantise(Operation &op, Value sums, Value factor, size_t scale) {
  const Tensor zero = op.tensor(scale + 1);
  return quantise(asReal(sums) * (factor / asReal(forMatrix(op.in(scale), -2))),
                  forMatrix(decode(zero), -2), zero.type);
}

Results linearMatmul(Operation &op) {
  const auto floats = [&](size_t input, int64_t axis) {
    return asReal(decode(op.tensor(input))) - asReal(forMatrix(decode(op.tensor(input + 2)), axis));
  };
  const bool hasFloats = isStorageOnly(op.tensor(0).type) || isStorageOnly(op.tensor(3).type);
  const Value sums = hasFloats ? ir::matmul(floats(0, -2), floats(3, -1))
                               : integerProduct(op.in(0), op.maybe(2), op.in(3), op.maybe(5));
  return requantise(op, sums, productScale(op, 1, 4), 6);
}

/// Channels last.
Value integerConvolution(Operation &op, size_t zeroOfX, size_t weights, size_t zeroOfWeights) {
  const Value w = op.inOfRankAtLeast(weights, 1);
  return convolution(
      op, centred(op.in(0), op.has(zeroOfX) ? std::optional(op.scalar(zeroOfX)) : std::nullopt),
      centred(w, op.has(zeroOfWeights) ? std::optional(alongAxis(op.in(zeroOfWeights), 0, w.rank()))
                                       : std::nullopt));
}

Results linearConvolution(Operation &op) {
  const Value sums = plus(integerConvolution(op, 2, 3, 5), op.maybe(8));
  const Tensor y = requantise(op, sums, op.scalar(1) * flatten(op.in(4)), 6);
  return channelsFirst(y.value);
}

Results matmulToFloat(Operation &op) {
  const Value sums = integerProduct(op.in(0), op.maybe(4), op.in(1), op.maybe(5));
  return plus(ir::convert(asReal(sums) * productScale(op, 2, 3), op.in(2).dtype()), op.maybe(6));
}

Results dynamicMatmul(Operation &op) {
  return plus(dynamicProduct(op.in(0), op.in(1), op.in(2), op.maybe(3)), op.maybe(4));
}

Results linearGemm(Operation &op) {
  const auto operand = [&](size_t input, const char *transposed) {
    return op.flag(transposed) ? ir::moveAxis(op.in(input, 2), 0, 1) : op.in(input, 2);
  };
  const Value sums =
      plus(integerProduct(operand(0, "transA"), op.maybe(2), operand(3, "transB"), op.maybe(5)),
           op.maybe(6));
  const Value factor = scaled(productScale(op, 1, 4), op.real("alpha", 1));
  return op.has(7) ? requantise(op, sums, factor, 7) : Tensor(asReal(sums) * factor);
}

// ONNX Runtime's QLinear operators dequantise, compute in f32, and quantise.

/// An input that its scale and its zero point follow.
Value realInput(Operation &op, size_t input) {
  return asReal(centred(op.in(input), op.maybe(input + 2))) * op.scalar(input + 1);
}

Tensor quantisedOutput(Operation &op, Value y, size_t scale) {
  const DType type = op.in(op.has(scale + 1) ? scale + 1 : 0).dtype();
  return quantise(y / op.scalar(scale), op.maybe(scale + 1), type);
}

template <Pointwise kind> Results linearBinary(Operation &op) {
  return quantisedOutput(op, binary(kind, realInput(op, 0), realInput(op, 3)), 6);
}

Results linearSigmoid(Operation &op) {
  return quantisedOutput(op, unary(Pointwise::Sigmoid, realInput(op, 0)), 3);
}

Results linearLeakyRelu(Operation &op) {
  return quantisedOutput(op, leakyRelu(realInput(op, 0), op.real("alpha", 0.01F)), 3);
}

Results linearSoftmax(Operation &op) {
  const Value x = realInput(op, 0);
  return quantisedOutput(op, alongRows(ir::softmax, x, op.axis(x.rank(), -1), op.integer("opset")),
                         3);
}

Results linearWhere(Operation &op) {
  const Value chosen = where(op.in(0), realInput(op, 1), realInput(op, 4));
  return quantise(chosen / op.scalar(7), op.maybe(8), op.in(1).dtype());
}

Results linearAverage(Operation &op) {
  const Value x = realInput(op, 0);
  const bool last = op.flag("channels_last");
  const Value y = averagePool(op, last ? channelsFirst(x) : x);
  return quantisedOutput(op, last ? channelsLast(y) : y, 3);
}

Results linearGlobalAverage(Operation &op) {
  const Value x = realInput(op, 0);
  const Axes axes = op.flag("channels_last") ? axisRange(1, x.rank() - 1) : axisRange(2, x.rank());
  return quantisedOutput(op, ir::reduce(Combine::Mean, x, axes), 3);
}

Results linearConcat(Operation &op) {
  std::vector<Value> pieces;
  for (size_t input = 2; input < op.inputCount(); input += 3)
    pieces.push_back(realInput(op, input));
  return quantisedOutput(op, ir::concat(pieces, op.integer("axis")), 0);
}

} // namespace

Value integerProduct(Value a, const std::optional<Value> &zeroOfA, Value b,
                     const std::optional<Value> &zeroOfB) {
  return ir::matmul(centred(a, zeroOfA ? forMatrix(*zeroOfA, -2) : zeroOfA),
                    centred(b, zeroOfB ? forMatrix(*zeroOfB, -1) : zeroOfB));
}

Value dynamicProduct(Value a, Value b, Value scaleOfB, const std::optional<Value> &zeroOfB) {
  const std::vector<Value> fitted = quantiseToFit(a);
  return asReal(integerProduct(fitted[0], fitted[2], b, zeroOfB)) *
         (fitted[1] * forMatrix(scaleOfB, -1));
}

Value matmulInBlocks(Value x, const ir::PackedMatrix &matrix) {
  const Shape &codes = matrix.codes.shape();
  const int64_t depth = codes[1] * codes[2] * 8 / matrix.bits;
  return packedMatmul(padAxis(x, x.rank() - 1, 0, depth - x.shape().back()), matrix);
}

Value matmulKeepingPacked(Builder &builder, Value a, Value b, bool transposesB) {
  const int64_t along = transposesB ? 1 : 0;
  if (const auto found = builder.body().packed.find(b.id); found != builder.body().packed.end())
    if (const auto &[matrix, axis] = found->second;
        axis == along && a.rank() > 0 && a.shape().back() == b.shape()[along])
      return matmulInBlocks(a, matrix);
  return ir::matmul(a, transposesB ? ir::moveAxis(b, 0, 1) : b);
}

Value spreadOverBlocks(Value parameter, int64_t axis, int64_t size, int64_t length) {
  return ir::sliceAxis(repeatElements(parameter, axis, size), axis, 0, length);
}

Rules quantisedRules() {
  return {
      {"ConvInteger",
       [](Operation &op) -> Results { return channelsFirst(integerConvolution(op, 2, 1, 3)); }},
      {"DequantizeLinear", dequantiseLinear},
      {"DynamicQuantizeLinear", [](Operation &op) -> Results { return quantiseToFit(op.in(0)); }},
      {"MatMulInteger",
       [](Operation &op) -> Results {
         return integerProduct(op.in(0), op.maybe(2), op.in(1), op.maybe(3));
       }},
      {"QLinearConv", linearConvolution},
      {"QLinearMatMul", linearMatmul},
      {"QuantizeLinear", quantiseLinear},
      {"com.microsoft.DequantizeLinear", dequantiseLinear},
      {"com.microsoft.DynamicQuantizeMatMul", dynamicMatmul},
      {"com.microsoft.MatMulIntegerToFloat", matmulToFloat},
      {"com.microsoft.QGemm", linearGemm},
      {"com.microsoft.QLinearAdd", linearBinary<Pointwise::Add>},
      {"com.microsoft.QLinearAveragePool", linearAverage},
      {"com.microsoft.QLinearConcat", linearConcat},
      {"com.microsoft.QLinearGlobalAveragePool", linearGlobalAverage},
      {"com.microsoft.QLinearLeakyRelu", linearLeakyRelu},
      {"com.microsoft.QLinearMul", linearBinary<Pointwise::Mul>},
      {"com.microsoft.QLinearSigmoid", linearSigmoid},
      {"com.microsoft.QLinearSoftmax", linearSoftmax},
      {"com.microsoft.QLinearWhere", linearWhere},
      {"com.microsoft.QuantizeLinear", quantiseLinear},
  };
}

} // namespace quadrel::importer
