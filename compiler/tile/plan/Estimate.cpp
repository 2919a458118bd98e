#include "compiler/tile/plan/Estimate.hpp"

#include "compiler/tile/plan/Describe.hpp"

#include <utility>

namespace quadrel::compiler {
namespace {

/// Each tile in use costs later exchanges a message, which a plan cannot see. This much keeps a
/// small op on few tiles.
constexpr double cyclesPerTile = 0.1;

uint64_t bitOf(int64_t axis) { return uint64_t{1} << (axis % 64); }

} // namespace

Estimator::Estimator(const Space &space, const Constraints &constraints, const Target &target)
    : space_(space), target_(target), mesh_(tile::Mesh::of(target)),
      reduced_(space.reducedAxis().value_or(Index::none)),
      heldBytes_(space.heldType ? sizeOf(*space.heldType) : 0),
      needsEpilogue_(space.needsEpilogue()), inPlace_(space.finishesInPlace()),
      combineCycles_(combineCycles(space.combine, space.partialType, target)) {
  for (size_t i = space.assembles() ? space.inputs.size() : 0; i < space.operandCount(); ++i) {
    const Access &access = space.operand(i);
    Read read{{}, sizeOf(access.type), constraints.pinnedBytes[i], i >= space.inputs.size()};
    for (size_t dim = 0; dim < access.dims.size(); ++dim) {
      if (access.dims[dim].axis == Index::none) {
        read.unitBytes *= access.operand.view.extent(dim);
      } else {
        read.dims.push_back(access.dims[dim]);
        read.axisMask |= bitOf(access.dims[dim].axis);
      }
    }
    reads_.push_back(std::move(read));
  }
  for (const DType type : space.epilogue.resultTypes)
    resultBytes_ += sizeOf(type);
}

Estimate Estimator::operator()(const Cut &cut) {
  const int64_t partials = reduced_ == Index::none ? 1 : cut.parts[reduced_];
  int64_t elements = 1;
  for (const int64_t axis : space_.resultAxes)
    elements *= cut.block[axis];
  const int64_t held = elements * heldBytes_;

  Estimate estimate = receiveOperands(cut, partials);
  // Partial results are sent once the operands have gone, and arrive beside those that stay.
  if (partials > 1)
    estimate.bytes = held + std::max(estimate.bytes, held);
  else if (!inPlace_)
    estimate.bytes += held;
  if (space_.scratchBytes)
    estimate.bytes += space_.scratchBytes(cut.block);
  if (space_.assembles())
    estimate.operandCycles += sending(held);

  const double barrier = tile::barrierCycles(cut.tiles, target_);
  double own = cut.reducedSteps *
               (barrier + (space_.work ? tile::cycles(space_.work(cut.block), target_) : 0));
  if (partials > 1)
    own += barrier + target_.vertexCallCycles + trading(held, partials) +
           (partials * target_.messageCycles) + (elements * combineCycles_);
  const double finished = static_cast<double>(elements) / partials;
  if (needsEpilogue_)
    own += target_.vertexCallCycles + (finished * space_.epilogue.elementCycles);
  // The result has yet to be sent on, and short rows make short messages.
  own += sending(finished * resultBytes_) + (finished / cut.block[space_.resultAxes.back()]);
  estimate.ownCycles = (own * cut.pieces) + (cut.tiles * cyclesPerTile);
  estimate.operandCycles *= cut.pieces;
  return estimate;
}

double Estimator::trading(double bytes, int64_t tiles) const {
  if (!mesh_)
    return sending(bytes);
  tile::Mesh::Loads loads;
  mesh_->addDelivery(loads, bytes, std::array{tile::Split{.parts = tiles}}, tiles);
  return std::max(sending(bytes), mesh_->cycles(loads));
}

Estimate Estimator::receiveOperands(const Cut &cut, int64_t partials) {
  Estimate estimate;
  const bool serial = cut.reducedSteps > 1 || cut.pieces > 1;
  for (Read &read : reads_) {
    int64_t bytes = read.unitBytes;
    int64_t distinct = 1;
    for (const Index &index : read.dims) {
      bytes *= index.span(cut.block[index.axis]);
      distinct *= cut.parts[index.axis];
    }
    if (read.isExtra && partials > 1)
      bytes /= partials;
    if (!serial && distinct == cut.tiles && bytes <= read.pinnedBytes)
      bytes = 0;
    estimate.bytes += bytes;
    read.bytes = static_cast<double>(bytes) * (read.isExtra ? 1 : cut.reducedSteps);
    read.cycles = sending(bytes) * (read.isExtra ? 1 : cut.reducedSteps);
    estimate.operandCycles += read.cycles;
  }
  const double unpaired = estimate.operandCycles;
  const double saving =
      1 - (static_cast<double>(target_.exchangeBytesPerCycle) / target_.pairedBytesPerCycle);
  if (mesh_)
    estimate.operandCycles = std::max(unpaired, linkCycles(cut, Index::none));
  double mostShared = 0;
  for (size_t axis = 0; axis < cut.parts.size(); ++axis) {
    const double shared = cut.parts[axis] % 2 == 0 ? sharedCycles(axis, partials) : 0;
    double cycles = unpaired - (shared * saving);
    if (mesh_ && cut.parts[axis] > 1)
      cycles = std::max(cycles, linkCycles(cut, axis));
    if (mesh_ ? cut.parts[axis] > 1 && cycles < estimate.operandCycles : shared > mostShared) {
      mostShared = shared;
      estimate.pairedAxis = axis;
      estimate.operandCycles = cycles;
    }
  }
  return estimate;
}

double Estimator::sharedCycles(size_t axis, int64_t partials) const {
  double cycles = 0;
  for (const Read &read : reads_)
    cycles +=
        (read.axisMask & bitOf(axis)) != 0 || (read.isExtra && partials > 1) ? 0 : read.cycles;
  return cycles;
}

double Estimator::linkCycles(const Cut &cut, int64_t pairedAxis) {
  strides_.assign(cut.parts.size(), 1);
  int64_t stride = pairedAxis == Index::none ? 1 : cut.parts[pairedAxis];
  for (int64_t axis = std::ssize(strides_) - 1; axis >= 0; --axis)
    if (axis != pairedAxis)
      strides_[axis] = std::exchange(stride, stride * cut.parts[axis]);
  tile::Mesh::Loads loads;
  for (const Read &read : reads_) {
    splits_.clear();
    for (const Index &index : read.dims)
      if (cut.parts[index.axis] > 1)
        splits_.push_back({.parts = cut.parts[index.axis], .blockStride = strides_[index.axis]});
    mesh_->addDelivery(loads, read.bytes, splits_, cut.tiles);
  }
  return mesh_->cycles(loads);
}

} // namespace quadrel::compiler
