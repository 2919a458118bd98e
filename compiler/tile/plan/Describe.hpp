#pragma once

#include "compiler/tile/plan/TiedWeights.hpp"

namespace quadrel::compiler {

/// What a description may ask of the program around its kernel.
struct Surroundings {
  const Target &target;
  /// The type of partial sums of f16 products.
  DType partials = DType::F32;
  TypeOfTensor typeOf;
  ReshapeOperand reshape;
  const TiedWeights *tied = nullptr;
};

/// A `reshape` for a description that is only priced, and so must add no step. Where a copy would
/// be needed, it assumes one.
inline Operand reshapeForPricing(const Operand &operand, const Shape &shape) {
  return {operand.tensor, operand.view.reshaped(shape).value_or(View::contiguous(shape))};
}

Space describe(const Kernel &kernel, const Surroundings &around);

/// The next stage of `first`, which left `count` partial results for each element in `partials`.
/// It takes over the epilogue.
Space describeCombining(const Space &first, TensorId partials, int64_t count, const Target &target);

/// The epilogue's vertex on a block of the space. Its buffers are the anchor's result, if there is
/// one, the extras, then the results.
Call epilogueCall(const Space &space, const Shape &block);

// Each of these adds an anchor's vertex and its costs to the kernel's iteration space, and puts the
// operands in the order that the vertex reads them. First, the ops that use the matrix unit or
// slide a window. `encodings` are as in a Kernel.
void describeContract(Space &space, const Surroundings &around,
                      std::span<const DType> encodings = {});
void describePackedContract(Space &space, const ir::PackedContract &op, const Surroundings &around);
void describeGatherContract(Space &space, const Surroundings &around);
void describeConvolve(Space &space, const ir::Convolve &op, const Surroundings &around,
                      std::span<const DType> encodings);
void describeAttention(Space &space, const ir::Attention &op, const Surroundings &around);
void describePool(Space &space, const ir::Pool &op, const Surroundings &around);

// The ops whose addresses depend on data. Indexed.hpp has their forms that leave the table where it
// lies.
void describeGather(Space &space, const Surroundings &around);
void describeScatter(Space &space, const ir::Scatter &op, const Surroundings &around);

/// Cycles for each element that is loaded and folded into a running value.
double combineCycles(ir::Combine combine, DType type, const Target &target);
double softmaxCycles(DType type, const Target &target);
/// Work in the vector unit alone.
tile::Work vectorWork(int64_t elements, double elementCycles);
/// Elements in one of the chip's vectors.
int64_t vectorGrain(DType type, const Target &target);

} // namespace quadrel::compiler
