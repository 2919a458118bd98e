#include "lib/tile/Cost.hpp"

#include <cmath>

namespace quadrel::tile {
namespace {

using ir::Pointwise;

/// Cycles for one vector of f16 and of f32, or for one element where the op has no vector form.
struct FloatCost {
  double half;
  double single;
  bool perElement = false;
};

/// PopLibs' published estimates. Ops that it does not list are estimated from those that it does.
FloatCost floatCost(Pointwise op) {
  switch (op) {
  case Pointwise::Relu:
    return {3, 3};
  case Pointwise::Min:
  case Pointwise::Max:
    return {4, 3};
  case Pointwise::Exp:
  case Pointwise::Expm1:
    return {4, 6};
  case Pointwise::Log:
  case Pointwise::Log1p:
  case Pointwise::Tanh:
    return {4, 12};
  case Pointwise::Sigmoid:
    return {6, 12};
  case Pointwise::Sqrt:
    return {23, 10};
  case Pointwise::Rsqrt:
    return {19, 8};
  case Pointwise::Div:
    return {21, 10};
  case Pointwise::Erf:
    return {13, 41, true};
  case Pointwise::Gelu:
    return {16, 22, true};
  case Pointwise::GeluTanh:
    return {10, 18};
  case Pointwise::Sin:
  case Pointwise::Cos:
  case Pointwise::Tan:
  case Pointwise::Asin:
  case Pointwise::Acos:
  case Pointwise::Atan:
  case Pointwise::Sinh:
  case Pointwise::Cosh:
  case Pointwise::Asinh:
  case Pointwise::Acosh:
  case Pointwise::Atanh:
  case Pointwise::Pow:
  case Pointwise::Rem:
    return {41, 41, true};
  case Pointwise::Bitcast:
    return {0, 0};
  default:
    return {1, 1};
  }
}

} // namespace

int64_t cycles(const Work &work, const Target &target) {
  const int64_t call = target.vertexCallCycles + work.vectorCycles;
  if (work.passes == 0)
    return call;
  // The workers share the rows, and take turns to fill and drain the unit's pipeline on every pass.
  // For the first pass, that is part of the call.
  const int64_t pass = ceilDiv(work.weightBytes, target.matrixLoadBytesPerCycle) +
                       (roundUp(work.rows, target.workers) * work.rowCycles);
  const int64_t turns = 1 + ((work.passes - 1) * target.workers);
  return call + (work.passes * pass) + (turns * target.matrixPassCycles);
}

bool isEmulated(DType type, const Target &target) {
  return std::ranges::find(target.emulatedTypes, type) != target.emulatedTypes.end();
}

double streamCycles(DType type, const Target &target) {
  return static_cast<double>(sizeOf(type)) / static_cast<double>(target.vectorBytes);
}

double elementCycles(Pointwise op, DType type, const Target &target) {
  const FloatCost cost = floatCost(op);
  const double native = type == DType::F16 ? cost.half : cost.single;
  if (isEmulated(type, target))
    return native * static_cast<double>(target.emulationCycles);
  // Integers go through the scalar unit.
  return cost.perElement || !isFloat(type) ? native : native * streamCycles(type, target);
}

std::optional<MatrixGrain> matrixGrain(DType operand, DType partial, const Target &target) {
  if (operand != DType::F16 && operand != DType::F32)
    return std::nullopt;
  const int64_t halfMacs = partial == DType::F16 ? target.macsF16 : target.macsF16PartialsF32;
  const int64_t macs = operand == DType::F32 ? target.macsF32 : halfMacs;
  if (macs == 0)
    return std::nullopt;
  const int64_t inputs = ceilDiv(target.matrixInputBytes, sizeOf(operand));
  const int64_t held = ceilDiv(target.matrixWeightBytes, target.matrixInputBytes);
  // A row takes 4 cycles in f16 and 8 in f32, which with the rate decides the output channels.
  const int64_t outputs = std::min(held, ceilDiv(macs * 2 * sizeOf(operand), inputs));
  return MatrixGrain{inputs, outputs, macs, sizeOf(operand)};
}

Work matrixWork(const MatrixGrain &grain, int64_t passes, int64_t rows, const Target &) {
  const int64_t weights = grain.inputs * grain.outputs;
  return {.passes = passes,
          .weightBytes = weights * grain.operandBytes,
          .rows = rows,
          .rowCycles = ceilDiv(weights, grain.macs)};
}

int64_t latencyCycles(int64_t receivers, const Target &target) {
  const int64_t range = target.farLatencyCycles - target.nearLatencyCycles;
  return target.nearLatencyCycles + (range * receivers / (receivers + 1));
}

int64_t wireCycles(int64_t bytes, int64_t messages, bool paired, const Target &target) {
  const int64_t rate = paired ? target.pairedBytesPerCycle : target.exchangeBytesPerCycle;
  return ceilDiv(bytes, rate) + (messages * target.messageCycles);
}

int64_t shuffleCycles(const Transfer &transfer, int64_t elements, const Target &target) {
  if (transfer.shuffle == Shuffle::None)
    return 0;
  const int64_t words = ceilDiv(elements * transfer.elementBytes, 4);
  return cycles({.vectorCycles = transfer.shuffle == Shuffle::Words ? words : elements}, target);
}

int64_t fillCycles(int64_t bytes, const Target &target) {
  return cycles({.vectorCycles = ceilDiv(bytes, target.vectorBytes)}, target);
}

int64_t hostCycles(int64_t bytes, const Target &target) {
  const double seconds =
      target.hostLatencySeconds + (static_cast<double>(bytes) / target.hostBytesPerSecond);
  return std::llround(seconds * target.clockHz);
}

} // namespace quadrel::tile
