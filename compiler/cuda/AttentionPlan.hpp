// The sizes of an attention, and the tilings that its kernels on tensor cores share.
#pragma once

#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/KeyParts.hpp"
#include "compiler/cuda/Scoring.hpp"

#include <algorithm>
#include <array>

namespace quadrel::compiler::gpu {

struct AttentionProblem {
  AttentionProblem(const Context &context, const Kernel &kernel, const ir::Attention &attention)
      : kernel(kernel), attention(attention), type(context.typeOf(kernel.inputs[0])),
        biasType(attention.hasBias(kernel.inputs.size()) ? context.typeOf(kernel.inputs[3]) : type),
        batch(kernel.shape[0]), queries(kernel.shape[1]), heads(kernel.shape[2]),
        columns(kernel.shape[3]), keys(kernel.inputs[1].view.extent(1)),
        depth(kernel.inputs[1].view.extent(3)) {}

  const Kernel &kernel;
  const ir::Attention &attention;
  DType type, biasType;
  int64_t batch, queries, heads, columns, keys, depth;

  int64_t rows() const { return batch * queries * heads; }
  bool isBiased() const { return attention.hasBias(kernel.inputs.size()); }
  /// What a thread of the tensor-core kernels holds for the scores of `keys` keys.
  int64_t scoreRegisters(int64_t keys) const {
    return keys * (3 + (isBiased() ? sizeOf(biasType) / 2 : 0) + (attention.masked ? 1 : 0)) / 4;
  }
  int64_t run() const {
    return std::min({runOf(kernel.inputs[0].view), runOf(kernel.inputs[1].view), chunkOf(type)});
  }
  /// Queries, keys and values, if strides describe them all.
  std::optional<std::array<cuda::Strided, 3>> stridedOperands() const {
    const auto q = asStrided(kernel.inputs[0]);
    const auto k = asStrided(kernel.inputs[1]);
    const auto v = asStrided(kernel.inputs[2]);
    return q && k && v ? std::optional(std::array{*q, *k, *v}) : std::nullopt;
  }

  void write(Writer &writer, const Context &context, int64_t width) const {
    writeScoring(writer, context, attention, kernel.inputs);
    writer.epilogue(kernel, width);
  }
};

/// One tiling for kernels/scores.cuh, which explains the words.
struct AttentionPlan {
  int64_t queryWarps, keyWarps, slabs, warpKeys;
  int64_t mostParts = 1;

  int64_t blockQueries() const { return 16 * slabs * queryWarps; }
  int64_t stepKeys() const { return keyWarps * warpKeys; }
  int64_t threads() const { return 32 * queryWarps * keyWarps; }
  int64_t blocks(const AttentionProblem &problem) const {
    return problem.batch * problem.heads * ceilDiv(problem.queries, blockQueries());
  }
  KeyParts parts(const AttentionProblem &problem) const {
    return {ceilDiv(problem.keys, stepKeys()), mostParts};
  }
  bool operator==(const AttentionPlan &) const = default;

  KeyParts write(Writer &writer, Context &context, const AttentionProblem &problem, int64_t stages,
                 int64_t paddedColumns) const {
    writer.integer("QUERY_WARPS", queryWarps);
    writer.integer("KEY_WARPS", keyWarps);
    writer.integer("SLABS", slabs);
    writer.integer("WARP_KEYS", warpKeys);
    writer.integer("STAGES", stages);
    writer.integer("PADDED_COLUMNS", paddedColumns);
    problem.write(writer, context, widthFor(context, problem.kernel, problem.columns));
    KeyParts keyParts = parts(problem);
    keyParts.write(writer, context, problem.kernel);
    writer.include("scores");
    return keyParts;
  }
};

/// Whether an attention in f32 is so long that matmuls on the tensor cores would repay storing its
/// scores. They multiply about three times as fast as kernels/flashlimbs.cuh, or more with TF32.
bool prefersMatmuls(const cuda::Gpu &gpu, const ir::Attention &attention,
                    const std::vector<TensorType> &operands, bool usesTf32);

} // namespace quadrel::compiler::gpu
