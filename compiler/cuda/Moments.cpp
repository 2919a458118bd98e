// A norm over pixels, in three kernels: the moments of each channel in chunks of pixels, those of
// each group, and then the norm and its body as pointwise work.
#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Anchors.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

constexpr int64_t threads = 256;

class Plan {
public:
  Plan(Context &context, const Kernel &kernel)
      : context_(context), kernel_(kernel), type_(accumulatorOf(kernel.anchorType)),
        images_(kernel.shape[0]), pixels_(kernel.shape[1]), channels_(kernel.shape[2]),
        width_(powerDividing(channels_, chunkOf(kernel.anchorType))) {
    const int64_t packs = channels_ / width_;
    across_ =
        std::min(powerAbove(packs), std::clamp<int64_t>(64 / width_, powerDividing(packs, 32), 32));
    // A thread sums enough pixels to keep loads in flight, and too few to lose precision.
    const int64_t blocks = ceilDiv(4 * context.gpu().multiprocessors, images_ * tiles());
    const int64_t down = threads / across_;
    chunk_ = down * std::clamp<int64_t>(ceilDiv(pixels_, blocks * down), 4, 256);
    partials_ = context.addBuffer(type_, 2 * images_ * chunks() * channels_);
    factors_ = context.addBuffer(type_, 2 * images_ * channels_);
  }

  cuda::KernelLaunch ofChannels() const {
    Writer writer = start();
    writer.integer("THREADS", threads);
    writer.integer("WIDTH", width_);
    writer.integer("ACROSS", across_);
    writer.operand("x", input());
    return writer.finish("channels", images_ * chunks() * tiles(), threads);
  }

  cuda::KernelLaunch ofGroups() const {
    const int64_t size = kernel_.inputs[0].view.extent(3);
    const int64_t lanes = std::clamp<int64_t>(powerAbove(ceilDiv(chunks() * size, 2)), 32, threads);
    Writer writer = start();
    writer.integer("THREADS", lanes);
    writer.extent("IMAGES", images_);
    writer.extent("GROUP_SIZE", size);
    writer.real("EPSILON", std::get<ir::Norm>(kernel_.anchor).epsilon);
    writer.pointer("factors", factors_);
    return writer.finish("groups", images_ * channels_ / size, lanes);
  }

  /// The body, with (x - mean) * scale in place of its anchor.
  cuda::KernelLaunch ofBody() const {
    using enum Instruction::Kind;
    Kernel map = kernel_;
    map.anchor = Elementwise();
    map.inputs.clear();
    const auto first = static_cast<std::int32_t>(map.extras.size());
    View factor = View::contiguous({images_, 1, channels_}).broadcast(map.shape);
    map.extras.insert(map.extras.end(), {input(), {factors_, factor}});
    factor.offset = images_ * channels_;
    map.extras.push_back({factors_, factor});
    map.body.instructions = {{.kind = Extra, .type = kernel_.anchorType, .operands = {first}},
                             {.kind = Extra, .type = type_, .operands = {first + 1}},
                             {.kind = Extra, .type = type_, .operands = {first + 2}},
                             {Apply, type_, ir::Pointwise::Sub, {0, 1}}};
    const auto added = static_cast<std::int32_t>(map.body.instructions.size());
    for (Instruction instruction : kernel_.body.instructions) {
      for (std::int32_t &operand : instruction.operands)
        operand += instruction.kind == Apply ? added : 0;
      if (instruction.kind == Anchor)
        instruction = {Apply, instruction.type, ir::Pointwise::Mul, {3, 2}};
      map.body.instructions.push_back(instruction);
    }
    for (std::int32_t &result : map.body.results)
      result += added;
    return elementwiseKernel(context_, map);
  }

private:
  int64_t chunks() const { return ceilDiv(pixels_, chunk_); }
  int64_t tiles() const { return ceilDiv(channels_, across_ * width_); }
  Operand input() const {
    return {kernel_.inputs[0].tensor, *kernel_.inputs[0].view.reshaped(kernel_.shape)};
  }

  Writer start() const {
    Writer writer(context_);
    writer.alias("Value", type_);
    writer.extent("PIXELS", pixels_);
    writer.extent("CHANNELS", channels_);
    writer.extent("CHUNK", chunk_);
    writer.pointer("partials", partials_);
    writer.include("moments");
    return writer;
  }

  Context &context_;
  const Kernel &kernel_;
  DType type_;
  int64_t images_, pixels_, channels_;
  /// A thread has `width_` channels, and a block `across_` times that, in `chunk_` pixels.
  int64_t width_, across_ = 0, chunk_ = 0;
  cuda::BufferId partials_ = -1;
  cuda::BufferId factors_ = -1;
};

} // namespace

std::vector<cuda::Launch> imageNormKernels(Context &context, const Kernel &kernel) {
  const Plan plan(context, kernel);
  return {plan.ofChannels(), plan.ofGroups(), plan.ofBody()};
}

} // namespace quadrel::compiler::gpu
