#include "compiler/cuda/KeyParts.hpp"

#include "compiler/cuda/Access.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

/// A thread of the merge reads every part.
constexpr int64_t mostParts = 32;

} // namespace

KeyParts::KeyParts(int64_t steps, int64_t wanted)
    : stepsInEach_(ceilDiv(steps, std::clamp<int64_t>(wanted, 1, mostParts))),
      count_(ceilDiv(steps, stepsInEach_)) {}

void KeyParts::writeShared(Writer &writer, const Kernel &kernel) const {
  const auto &attention = std::get<ir::Attention>(kernel.anchor);
  writer.flag("ZERO_MASKED_ROWS", attention.zeroMaskedRows);
  writer.flag("ZERO_NAN_ROWS", attention.zeroNaNRows);
  writer.extent("PARTS", count_);
  if (count_ > 1) {
    writer.pointer("sums", sums_);
    writer.pointer("shares", shares_);
  }
  writer.include("parts");
}

void KeyParts::write(Writer &writer, Context &context, const Kernel &kernel) {
  if (count_ > 1) {
    const DType type = accumulatorOf(kernel.anchorType);
    const int64_t size = elementCount(kernel.shape) * count_;
    sums_ = context.addBuffer(type, size);
    shares_ = context.addBuffer(type, 2 * size / kernel.shape.back());
  }
  writeShared(writer, kernel);
  writer.extent("PART_STEPS", stepsInEach_);
  writer.code("DEVICE Index stepsInPart(Index length, Index stepKeys) {\n"
              "  return HAS_LENGTHS ? (length - 1) / (stepKeys * PARTS) + 1 : PART_STEPS;\n}\n");
}

cuda::Candidate KeyParts::candidate(Context &context, const Kernel &kernel, const std::string &name,
                                    const cuda::KernelLaunch &launch) const {
  if (count_ == 1)
    return {name, {launch}};
  constexpr int64_t threads = 64;
  const int64_t width = powerDividing(kernel.shape.back(), 2);
  Writer writer(context);
  writer.integer("THREADS", threads);
  writer.epilogue(kernel, width);
  writeShared(writer, kernel);
  return {fmt::format("{}, {} parts", name, count_),
          {launch,
           writer.finish("merge", ceilDiv(elementCount(kernel.shape) / width, threads), threads)}};
}

} // namespace quadrel::compiler::gpu
