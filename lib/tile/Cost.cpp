#include "lib/tile/Cost.hpp"

#include "lib/tile/Mesh.hpp"

#include <cmath>

namespace quadrel::tile {
namespace {

using ir::Pointwise;

bool isListed(DType type, const std::vector<DType> &types) {
  return std::ranges::find(types, type) != types.end();
}

FunctionCycles cyclesOf(Pointwise op, const Target &target) {
  const auto found = std::ranges::find(target.pointwiseCycles, toString(op), &FunctionCycles::name);
  return found == target.pointwiseCycles.end() ? FunctionCycles() : *found;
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

bool isEmulated(DType type, const Target &target) { return isListed(type, target.emulatedTypes); }

double streamCycles(DType type, const Target &target) {
  return static_cast<double>(sizeOf(type)) / static_cast<double>(target.vectorBytes);
}

double elementCycles(Pointwise op, DType type, const Target &target) {
  const FunctionCycles cost = cyclesOf(op, target);
  if (isEmulated(type, target))
    return cost.f32 * static_cast<double>(target.emulationCycles);
  const double native = isHalf(type) ? cost.f16 : cost.f32;
  return cost.perElement || isListed(type, target.scalarTypes)
             ? native
             : native * streamCycles(type, target);
}

double convertCycles(DType from, DType to, const Target &target) {
  const auto costOf = [&](DType type, DType other) {
    const double cycles = elementCycles(Pointwise::Convert, type, target);
    // A bf16 is the top half of an f32, so a chip with no unit for it only shifts and rounds.
    return type == DType::BF16 && isFloat(other) && isEmulated(type, target)
               ? std::min(cycles, target.bf16ConvertCycles)
               : cycles;
  };
  return to == DType::Bool ? costOf(from, to) : std::max(costOf(from, to), costOf(to, from));
}

int64_t matrixRate(DType operand, DType partial, const Target &target) {
  switch (operand) {
  case DType::F32:
    return target.macsF32;
  case DType::F16:
    return partial == DType::F16 ? target.macsF16 : target.macsF16PartialsF32;
  case DType::BF16:
    return target.macsBf16;
  case DType::I8:
  case DType::U8:
    return partial == DType::I32 ? target.macsI8 : 0;
  case DType::F8E4M3FN:
  case DType::F8E4M3FNUZ:
  case DType::F8E5M2:
  case DType::F8E5M2FNUZ:
    return target.macsF8;
  default:
    return 0;
  }
}

std::optional<MatrixGrain> matrixGrain(DType operand, DType partial, const Target &target) {
  const int64_t macs = matrixRate(operand, partial, target);
  if (macs == 0)
    return std::nullopt;
  const int64_t inputs = ceilDiv(target.matrixInputBytes, sizeOf(operand));
  const int64_t held = ceilDiv(target.matrixWeightBytes, target.matrixInputBytes);
  const int64_t row = operand == DType::F32 ? target.matrixRowCyclesF32 : target.matrixRowCycles;
  return MatrixGrain{inputs, std::min(held, ceilDiv(macs * row, inputs)), macs, sizeOf(operand)};
}

Work matrixWork(const MatrixGrain &grain, int64_t passes, int64_t rows, const Target &target) {
  const int64_t weights = grain.inputs * grain.outputs;
  Work work{.passes = passes,
            .weightBytes = weights * grain.operandBytes,
            .rows =
                target.matrixRows == 1 ? rows : roundUp(rows, target.workers * target.matrixRows),
            .rowCycles = ceilDiv(weights, grain.macs)};
  // Where a row takes no whole number of cycles, fewer rows stand for them, to keep the rate.
  if (work.rowCycles * grain.macs != weights)
    work.rows = ceilDiv(work.rows * weights, work.rowCycles * grain.macs);
  return work;
}

int64_t latencyCycles(int64_t receivers, const Target &target) {
  if (const std::optional<Mesh> mesh = Mesh::of(target))
    return mesh->latencyCycles(mesh->longestWay(receivers));
  const int64_t range = target.farLatencyCycles - target.nearLatencyCycles;
  return target.nearLatencyCycles + (range * receivers / (receivers + 1));
}

int64_t barrierCycles(int64_t tiles, const Target &target) {
  return target.syncCycles + (target.meshLinkBytesPerCycle > 0 ? latencyCycles(tiles, target)
                                                               : target.farLatencyCycles);
}

int64_t wireCycles(int64_t bytes, int64_t messages, bool paired, const Target &target) {
  const int64_t rate = paired ? target.pairedBytesPerCycle : target.exchangeBytesPerCycle;
  return ceilDiv(bytes, rate) + (messages * target.messageCycles);
}

int64_t shuffleCycles(const Transfer &transfer, int64_t elements, const Target &target) {
  if (transfer.shuffle == Shuffle::None)
    return 0;
  const int64_t words = ceilDiv(elements * transfer.elementBytes, target.exchangeWordBytes);
  const auto moves = static_cast<double>(transfer.shuffle == Shuffle::Words ? words : elements);
  return cycles({.vectorCycles = std::llround(moves * target.shuffleCycles)}, target);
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
