#pragma once

#include "compiler/tile/plan/Space.hpp"

namespace quadrel::compiler {

/// What a description may ask of the program around its kernel.
struct Surroundings {
  const Target &target;
  /// The type of partial sums of f16 products.
  DType partials = DType::F32;
  std::function<DType(TensorId)> typeOf;
  /// The operand under another shape; through a copy, if no view can express that.
  std::function<Operand(const Operand &, const Shape &)> reshape;
};

Space describe(const Kernel &kernel, const Surroundings &around);

/// The next stage of `first`, which left `count` partial results for each element in `partials`.
/// It takes over the epilogue.
Space describeCombining(const Space &first, TensorId partials, int64_t count, const Target &target);

/// The epilogue's vertex on a block of the space. Its buffers are the anchor's result, if there is
/// one, the extras, then the results.
Call epilogueCall(const Space &space, const Shape &block);

// The ops that use the matrix unit or slide a window. Their epilogues are left to describe().
Space describeContract(const Kernel &kernel, const Surroundings &around);
Space describeConvolve(const Kernel &kernel, const ir::Convolve &op, const Surroundings &around);
Space describeAttention(const Kernel &kernel, const ir::Attention &op, const Surroundings &around);
Space describePool(const Kernel &kernel, const ir::Pool &op, const Surroundings &around);

// The ops whose addresses depend on data, likewise. Indexed.hpp has their forms that leave the
// table where it lies.
Space describeGather(const Kernel &kernel, const Surroundings &around);
Space describeScatter(const Kernel &kernel, const ir::Scatter &op, const Surroundings &around);

/// A space of parallel axes, which are those of its results. The last has the grain.
Space parallelSpace(const Shape &shape, int64_t grain);

/// An estimate for the scalar loops that load an index, test it, and move one element.
constexpr double lookupCycles = 4;
/// Cycles for each element that is loaded and folded into a running value.
double combineCycles(ir::Combine combine, DType type, const Target &target);
double softmaxCycles(DType type, const Target &target);
/// Work in the vector unit alone.
tile::Work vectorWork(int64_t elements, double elementCycles);
/// Elements in one of the chip's vectors.
int64_t vectorGrain(DType type, const Target &target);

} // namespace quadrel::compiler
