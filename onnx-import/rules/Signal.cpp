// Fourier transforms and the mel filter bank.

#include "lib/ir/lowerings/Fourier.hpp"
#include "onnx-import/Limits.hpp"
#include "onnx-import/rules/Rules.hpp"

namespace quadrel::importer {
namespace {

int64_t checkedLength(int64_t length, std::string_view what) {
  if (length < 1 || length > limits::elements)
    fail("expected a positive {}, found {}", what, length);
  return length;
}

Results discreteFourier(Operation &op) {
  const Value x = op.inOfRankAtLeast(0, 2);
  const int64_t axis =
      ir::normaliseAxis(op.has(2) ? op.knownInteger(2) : op.integer("axis", -2), x.rank());
  const bool inverse = op.flag("inverse");
  const bool oneSided = op.flag("onesided");
  const int64_t size = x.shape()[axis];
  const int64_t length = checkedLength(
      op.has(1) ? op.knownInteger(1) : (inverse && oneSided ? 2 * (size - 1) : size), "length");
  return fourier(x, axis, {length, inverse, oneSided});
}

Results shortTimeFourier(Operation &op) {
  const Value given = op.inOfRankAtLeast(0, 2);
  const Value signal = given.rank() == 2 ? unsqueeze(given, 2) : op.in(0, 3);
  const int64_t samples = given.shape()[1];
  const int64_t step = checkedLength(op.knownInteger(1), "frame step");
  const int64_t length =
      checkedLength(op.has(3) ? op.knownInteger(3) : (op.has(2) ? op.in(2, 1).shape()[0] : samples),
                    "frame length");
  if (length > samples)
    fail("a frame of {} samples is longer than the signal of {}", length, samples);
  if (op.has(2))
    expectShape(op.in(2), {length}, "the window");
  const Value places =
      (ir::iota(op.function(), DType::I64, {((samples - length) / step) + 1, 1}, 0) * step) +
      ir::iota(op.function(), DType::I64, {length}, 0);
  const DType type = fourierType(given.dtype(), length);
  Value frames = ir::convert(ir::take(signal, places, 1), type);
  if (op.has(2))
    frames = frames * unsqueeze(ir::convert(op.in(2), type), 1);
  return ir::convert(fourier(frames, 2, {.length = length, .oneSided = op.flag("onesided")}),
                     given.dtype());
}

Results melWeights(Operation &op) {
  const int64_t bands = checkedLength(op.knownInteger(0), "number of bands");
  const int64_t length = checkedLength(op.knownInteger(1), "length");
  const auto real = [&](size_t input) { return ir::convert(op.scalar(input), DType::F64); };
  // Mels are proportional to this, so even steps in it are even steps in mels.
  const auto pitch = [&](size_t input) { return unary(Pointwise::Log1p, real(input) / 700); };
  const Value steps = ir::iota(op.function(), DType::F64, {bands + 2}, 0);
  const Value pitches = (steps * ((pitch(4) - pitch(3)) / (bands + 2))) + pitch(3);
  const Value edges = floor(unary(Pointwise::Expm1, pitches) * 700 * (length + 1) / real(2));
  const Value low = ir::sliceAxis(edges, 0, 0, bands);
  const Value peak = ir::sliceAxis(edges, 0, 1, bands);
  const Value high = ir::sliceAxis(edges, 0, 2, bands);
  const Value bin = ir::iota(op.function(), DType::F64, {(length / 2) + 1, 1}, 0);
  const Value slope =
      where(less(bin, peak), (bin - low) / (peak - low), (high - bin) / (high - peak));
  return ir::convert(where(equal(bin, peak), 1, maximum(slope, 0)),
                     op.type("output_datatype", DType::F32));
}

} // namespace

Rules signalRules() {
  return {{"DFT", discreteFourier}, {"MelWeightMatrix", melWeights}, {"STFT", shortTimeFourier}};
}

} // namespace quadrel::importer
