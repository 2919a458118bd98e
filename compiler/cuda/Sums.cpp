// Plans kernels/sums.cuh. Long columns take two launches: chunks of rows, and then their results.
#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Anchors.hpp"
#include "compiler/kernel/Bodies.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

/// One pointwise kernel with a result for each input. It takes in the producers that are inlined,
/// so that what they share is read once.
Kernel termsOf(const Context &context, const Kernel &kernel) {
  Kernel terms{.shape = kernel.inputs[0].view.shape()};
  BodyWriter writer(terms);
  for (const Operand &input : kernel.inputs) {
    const auto found = context.inlined.find(input.tensor);
    const Kernel *producer = found != context.inlined.end() ? &found->second : nullptr;
    const bool isTaken =
        producer != nullptr && std::holds_alternative<Elementwise>(producer->anchor) &&
        input.view.isContiguous() && elementCount(producer->shape) == elementCount(terms.shape) &&
        canTakeShape(*producer, terms.shape);
    terms.body.results.push_back(isTaken ? writer.copy(*producer, producer->body.results)[0]
                                         : writer.read(input, context.typeOf(input)));
  }
  return terms;
}

struct Plan {
  int64_t threads, across, pack;
  int64_t chunk = 0;
  /// Set where the terms are the moments of chunks.
  int64_t mergedRows = 0, mergedChunk = 0;
};

cuda::KernelLaunch launchOf(Context &context, const Kernel &terms, const Kernel &ending,
                            int64_t sums, const Plan &plan) {
  const int64_t parts = ceilDiv(terms.shape[1], plan.chunk);
  const int64_t streams = std::ranges::count_if(
      terms.extras, [](const Operand &extra) { return extra.view.stride(1) != 0; });
  Writer writer(context);
  writer.integer("THREADS", plan.threads);
  writer.integer("ACROSS", plan.across);
  writer.integer("PACK", plan.pack);
  writer.integer("SUMS", sums);
  writer.integer("IN_FLIGHT", streams > 1 && plan.pack > 1 ? 4 : 8);
  writer.flag("MOMENTS", std::get<ir::Reduce>(ending.anchor).combine == ir::Combine::Variance);
  writer.extent("LENGTH", terms.shape[1]);
  writer.extent("PARTS", parts);
  writer.extent("CHUNK", plan.chunk);
  writer.extent("MERGED_ROWS", plan.mergedRows);
  writer.extent("MERGED_CHUNK", plan.mergedChunk);
  writer.epilogue(ending, 1, sums);
  writer.terms(terms);
  return writer.finish("sums",
                       terms.shape[0] * parts * ceilDiv(terms.shape[2], plan.across * plan.pack),
                       plan.threads);
}

} // namespace

std::vector<cuda::Launch> sumKernels(Context &context, const Kernel &kernel) {
  // A block that has one sector of this many rows ends as soon as two launches would.
  constexpr int64_t shortColumn = 2048;
  constexpr int64_t threads = 256;
  const Kernel terms = termsOf(context, kernel);
  const int64_t outers = terms.shape[0];
  const int64_t length = terms.shape[1];
  const int64_t columns = terms.shape[2];
  const bool isVariance = std::get<ir::Reduce>(kernel.anchor).combine == ir::Combine::Variance;
  const int64_t sums = isVariance ? 2 : std::ssize(kernel.inputs);
  const DType type = accumulatorOf(kernel.anchorType);
  const bool readsHalves = std::ranges::any_of(
      terms.extras, [&](const Operand &extra) { return isHalf(context.typeOf(extra)); });
  const int64_t pack = powerDividing(columns, readsHalves ? 8 : chunkOf(type));
  const int64_t packs = powerAbove(columns / pack);
  const int64_t multiprocessors = context.gpu().multiprocessors;
  if (length <= shortColumn) {
    const int64_t down = std::min<int64_t>(threads / 2, powerAbove(ceilDiv(length, 4)));
    const int64_t across = std::min({packs, threads / down, int64_t{sums > 4 ? 16 : 32}});
    return {launchOf(
        context, terms, kernel, sums,
        {std::max({32 * ceilDiv(down * across, 32), across * pack}), across, pack, length})};
  }

  const int64_t across = std::min<int64_t>(packs, 64 / pack > 32 ? 32 : 64 / pack);
  const int64_t step = 4 * threads / across;
  const int64_t wanted =
      std::max<int64_t>(1, 2 * multiprocessors / (outers * ceilDiv(columns, across * pack)));
  const int64_t chunk = roundUp(ceilDiv(length, wanted), step);
  const int64_t parts = ceilDiv(length, chunk);
  if (parts == 1)
    return {launchOf(context, terms, kernel, sums, {threads, across, pack, length})};
  Kernel first{.anchor = kernel.anchor, .shape = {outers * parts, 1, columns}, .anchorType = type};
  Kernel second{.shape = {outers, parts, columns}};
  for (std::int32_t sum = 0; sum < sums; ++sum) {
    first.results.push_back(context.addBuffer(type, elementCount(first.shape)));
    first.body.results.push_back(BodyWriter(first).add(
        {.kind = Instruction::Kind::Anchor, .type = type, .operands = {sum}}));
    second.body.results.push_back(
        BodyWriter(second).read({first.results.back(), View::contiguous(second.shape)}, type));
  }
  const int64_t lanes = std::clamp<int64_t>(powerAbove(ceilDiv(parts, 4)), 4, 64);
  return {launchOf(context, terms, first, sums, {threads, across, pack, chunk}),
          launchOf(context, second, kernel, sums,
                   {8 * lanes, 8, 1, parts, isVariance ? length : 0, isVariance ? chunk : 0})};
}

} // namespace quadrel::compiler::gpu
