#pragma once

#include "compiler/cuda/Anchors.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {

/// A Contract or a Convolve as `batch` products of [m, k] by [n, k]. A convolution's batches are
/// its groups, its m counts pixels, and its k runs over taps and then channels.
///
/// A WeightGradient is such a product too, whose k counts pixels, and whose n runs over taps and
/// then channels.
struct Product {
  Product(const Context &context, const Kernel &kernel);

  /// The same product, with the body and the results of another kernel.
  Product(const Product &other, const Kernel &ending) : Product(other) { kernel = &ending; }

  const Kernel *kernel;
  /// Each is null for the other anchors.
  const ir::Convolve *convolve;
  const ir::WeightGradient *gradient;
  DType type;
  /// [batch, m, k], or a convolution's input.
  Operand lhs;
  /// [batch, n, k], or the image of a WeightGradient.
  Operand rhs;
  /// For a GatherContract: which of the matrices of `rhs` each batch reads.
  const Operand *indices = nullptr;
  int64_t batch, m, n, k;
  /// k is taps * depth.
  int64_t taps, depth;
  /// Whether an operand lies along m or n, and not along k. Only Hopper's tensor cores read those.
  bool lhsIsTurned = false, rhsIsTurned = false;
  /// The sum may be cut into parts of k terms each, which are more batches, ahead of the others.
  /// Terms beyond `wholeK` are zero.
  int64_t parts = 1, wholeK = 0;
  /// The columns of a WeightGradient that each tap has. Those beyond its channels are zero.
  int64_t tapPitch = 0;
  /// Whether Hopper's tensor cores would multiply its f32 as sums of bf16, to f32's accuracy.
  bool isEmulated = false;
  /// How much longer the body takes than one that adds a bias. It only ranks plans.
  double epilogueCost = 1;
  /// Null unless a norm has been folded into it. Only Hopper's kernel takes such a product.
  const RowMoments *writtenMoments = nullptr, *readMoments = nullptr;
  /// Another product that the kernel runs, as FuseProducts.hpp describes. At most one is set.
  const Kernel *addend = nullptr, *gate = nullptr;

  /// The values that the body gets for each element: the sums, a row's mean and scale, a gate's
  /// sums.
  std::int32_t anchors() const {
    return (readMoments != nullptr ? 3 : 1) + (gate != nullptr ? 1 : 0);
  }
  /// The columns of sums for each column of the result.
  int64_t sides() const { return gate != nullptr ? 2 : 1; }
  /// Whether the operands are codes of 8 bits, and whether those stand for floats.
  bool hasCodes() const { return !kernel->encodings.empty(); }
  bool hasFloatCodes() const { return hasCodes() && !isInteger(kernel->encodings[0]); }

  /// Whether both operands can be read in aligned chunks of 16 bytes: along k, unless turned.
  bool isChunked() const;
  /// Declares the sizes and the epilogue, and includes kernels/product.cuh.
  void writeTiles(Writer &writer, int64_t tileM, int64_t tileN, int64_t width) const;
  /// Whether the right operand may be read before the kernel ahead has finished.
  bool readsWeight(const Context &context) const {
    return indices == nullptr && context.isWeight(rhs);
  }
  /// Declares the operands x and w; `lhsAt`, which finds an element of the left one; and
  /// `rhsRow`, which finds a row of the right one. Both return false for zeros.
  void writeOperands(Writer &writer) const;
  /// `tileN` counts columns of sums.
  int64_t tiles(int64_t tileM, int64_t tileN) const {
    return parts * batch * ceilDiv(m, tileM) * ceilDiv(sides() * n, tileN);
  }
};

// Each gives up to `count` candidates, the likeliest first, or none if it does not apply.
Candidates hopperCandidates(Context &context, const Product &product, int64_t count);
Candidates mmaCandidates(Context &context, const Product &product, int64_t count);
/// cuBLASLt or cuDNN, followed by a kernel for the body where the library cannot fuse it, if that
/// is allowed.
Candidates libraryCandidates(Context &context, const Product &product, bool mayAddKernel = true);

/// WeightGradients.cpp: for that anchor, and for a Contract whose operands are both turned.
Candidates weightGradientCandidates(Context &context, const Product &product);
cuda::Candidate simtCandidate(Context &context, const Product &product);
/// Whether Hopper's kernel can do the product at all.
bool suitsHopper(const Context &context, const Product &product);

/// For a convolution with one input channel in each group.
Candidates depthwiseCandidates(Context &context, const Product &product);

/// Keeps the `count` plans of least `cycles`.
template <typename Plan> void keepBest(std::vector<Plan> &plans, int64_t count) {
  std::ranges::stable_sort(plans, {}, &Plan::cycles);
  plans.resize(std::min<size_t>(plans.size(), count));
}

} // namespace quadrel::compiler::gpu
