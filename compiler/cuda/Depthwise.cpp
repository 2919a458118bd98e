// Chooses tilings for kernels/depthwise.cuh.
#include "compiler/cuda/Product.hpp"

#include <fmt/core.h>

namespace quadrel::compiler::gpu {
namespace {

struct Plan {
  int64_t width, pixels;
  int64_t threads = 0;
  /// The elements of a row of the input that a thread spans.
  int64_t span = 0;
  /// An estimate, which only has to rank the plans.
  double cycles = 0;
};

std::vector<Plan> plansFor(const Context &context, const Kernel &kernel,
                           const std::vector<ir::Window> &window) {
  constexpr int64_t mostSpan = 64;
  constexpr int64_t mostValues = 96;
  const Shape &shape = kernel.shape;
  const ir::Window &across = window[1];
  const int64_t widest = widthFor(context, kernel, shape[3]);
  std::vector<Plan> plans;
  for (int64_t width = widest; width >= std::min<int64_t>(widest, 2); width /= 2)
    for (const int64_t pixels : {1, 2, 4, 7, 8}) {
      Plan plan{width, pixels, shape[0] * shape[1] * ceilDiv(shape[2], pixels) * (shape[3] / width),
                ((pixels - 1) * across.stride) + across.span()};
      if (plan.span > mostSpan || (pixels + across.size) * width > mostValues)
        continue;
      const int64_t loads = std::min(plan.span, pixels * across.size) + across.size;
      const double instructions =
          (window[0].size * ((pixels * across.size * width) + (loads * (width + 4)))) +
          (pixels * ((8 * width) + 10)) + 40;
      // A warp alone issues an instruction every few cycles, and many warps fill the gaps.
      plan.cycles = instructions * (4 + (plan.threads / (128.0 * context.gpu().multiprocessors)));
      plans.push_back(plan);
    }
  keepBest(plans, ceilDiv(context.breadth * 2, 3));
  return plans;
}

cuda::Candidate candidateOf(Context &context, const Kernel &kernel, const ir::Convolve &convolve,
                            const Plan &plan) {
  const int64_t threads = plan.threads >= context.gpu().multiprocessors * 256 ? 128 : 64;
  Writer writer(context);
  writer.integer("THREADS", threads);
  writer.integer("PIXELS", plan.pixels);
  writer.flag("WEIGHTS_ARE_FIXED", context.isWeight(kernel.inputs[1]));
  for (const int64_t axis : {0, 1}) {
    const ir::Window &along = convolve.window[axis];
    const std::string suffix = axis == 0 ? "_Y" : "_X";
    writer.extent("INPUT" + suffix, kernel.inputs[0].view.extent(axis + 1));
    writer.extent("RESULT" + suffix, kernel.shape[axis + 1]);
    writer.integer("TAPS" + suffix, along.size);
    writer.integer("STRIDE" + suffix, along.stride);
    writer.integer("DILATION" + suffix, along.dilation);
    writer.integer("PAD" + suffix, along.padLow);
  }
  const int64_t lines = convolve.window[0].size;
  writer.integer("LINES_AT_ONCE",
                 lines * (plan.span + convolve.window[1].size) * plan.width <= 256 ? lines : 1);
  writeDepthwiseOperands(writer, kernel, convolve);
  writer.epilogue(kernel, plan.width);
  return {fmt::format("depthwise {} pixels of {}", plan.pixels, plan.width),
          {writer.finish("depthwise", ceilDiv(plan.threads, threads), threads)}};
}

} // namespace

Candidates depthwiseCandidates(Context &context, const Product &product) {
  const Kernel &kernel = *product.kernel;
  const ir::Convolve &convolve = *product.convolve;
  Candidates candidates;
  if (convolve.window.size() == 2 && elementCount(kernel.shape) * product.k >= smallProduct)
    for (const Plan &plan : plansFor(context, kernel, convolve.window))
      candidates.push_back(candidateOf(context, kernel, convolve, plan));
  candidates.push_back({"depthwise", {depthwiseKernel(context, kernel, convolve)}});
  return candidates;
}

} // namespace quadrel::compiler::gpu
