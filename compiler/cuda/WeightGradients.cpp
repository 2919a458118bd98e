// A weight's gradient has few results and a very long sum. The sum is cut into parts that fill the
// GPU, and a second kernel adds those up and runs the body, which is often the optimiser's update.
// The number of parts decides the order of the sum, so it is estimated, and never tuned.
#include "compiler/cuda/HopperPlan.hpp"

#include <fmt/core.h>

namespace quadrel::compiler::gpu {
namespace {

/// The product of the parts alone. It writes `sums`, a plain kernel whose shape is not yet set.
Product inParts(const Product &whole, const Kernel &sums, int64_t parts, int64_t tapPitch) {
  Product product(whole, sums);
  product.k = product.depth = parts > 1 ? roundUp(ceilDiv(whole.k, parts), 64) : whole.k;
  product.parts = ceilDiv(whole.k, product.k);
  product.epilogueCost = 1.5;
  if (whole.gradient != nullptr) {
    product.n = whole.n / whole.tapPitch * tapPitch;
    product.tapPitch = tapPitch;
  }
  return product;
}

int64_t partsOnHopper(const Context &context, const Product &whole, int64_t tapPitch) {
  constexpr double launchCycles = 2500;
  constexpr double bytesPerCycle = 2000;
  int64_t best = 1;
  double least = std::numeric_limits<double>::infinity();
  const int64_t most =
      whole.batch > 1 ? 1 : std::clamp<int64_t>(whole.k / 256, 1, context.gpu().multiprocessors);
  for (int64_t parts = 1; parts <= most; ++parts) {
    // Only the most parts that let each have so many multiprocessors are worth a look.
    if (parts > 8 &&
        context.gpu().multiprocessors / parts == context.gpu().multiprocessors / (parts + 1) &&
        parts < most)
      continue;
    const Product product = inParts(whole, *whole.kernel, parts, tapPitch);
    const double cycles =
        planForHopper(context, product, 1).front().cycles +
        (parts > 1 ? launchCycles + (4.0 * product.parts * product.m * product.n / bytesPerCycle)
                   : 0);
    if (cycles < least)
      std::tie(best, least) = std::pair(parts, cycles);
  }
  return best;
}

/// Adds the parts, without the columns that only pad a tap, and runs the body.
cuda::KernelLaunch finishKernel(Context &context, const Product &whole, const Product &parted) {
  const int64_t size = elementCount(whole.kernel->shape);
  View view = View::contiguous({1, parted.parts, parted.batch * parted.m * parted.n});
  if (whole.gradient != nullptr) {
    const int64_t taps = whole.batch * whole.m * whole.n / whole.tapPitch;
    const int64_t channels = whole.kernel->shape.back();
    // A tap is several of the result's, if arrangeOperands() has folded a row of the window.
    const int64_t folded = size / channels / taps;
    view = *View::contiguous({parted.parts, taps, parted.tapPitch})
                .sliced(2, 0, whole.tapPitch, 1)
                ->reshaped({parted.parts, taps, folded, whole.tapPitch / folded})
                ->sliced(3, 0, channels, 1)
                ->reshaped({1, parted.parts, size});
  }
  Kernel kernel = *whole.kernel;
  kernel.anchor = ir::Reduce{ir::Combine::Sum, {1}};
  kernel.inputs = {{parted.kernel->results[0], view}};
  kernel.shape = {1, 1, size};
  for (Operand &extra : kernel.extras)
    extra.view = *extra.view.reshaped(kernel.shape);
  return reduceKernel(context, kernel);
}

} // namespace

Candidates weightGradientCandidates(Context &context, const Product &product) {
  const bool onHopper = suitsHopper(context, product);
  const int64_t tapPitch = onHopper ? roundUp(product.tapPitch, 64) : product.tapPitch;
  const int64_t parts =
      onHopper ? partsOnHopper(context, product, tapPitch)
               : std::clamp<int64_t>(4 * context.gpu().multiprocessors / product.tiles(32, 32), 1,
                                     ceilDiv(product.k, 256));
  Kernel sums = plainKernel(product.kernel->anchor, product.kernel->inputs, {DType::F32, {}}, -1);
  const Product parted = inParts(product, sums, parts, tapPitch);
  sums.shape = {parted.parts * parted.batch, parted.m, parted.n};
  if (onHopper && parted.parts == 1 &&
      elementCount(sums.shape) == elementCount(product.kernel->shape)) {
    Kernel flat = *product.kernel;
    flat.shape = sums.shape;
    for (Operand &extra : flat.extras)
      extra.view = *extra.view.reshaped(flat.shape);
    return hopperCandidates(context, Product(product, flat), context.breadth);
  }

  Candidates candidates =
      !onHopper && context.allowsLibraries ? libraryCandidates(context, product) : Candidates();
  sums.results = {context.addBuffer(accumulatorOf(product.type), elementCount(sums.shape))};
  sums.body.instructions[0].type = sums.anchorType = accumulatorOf(product.type);
  Candidates firsts = onHopper ? hopperCandidates(context, parted, context.breadth)
                               : Candidates{simtCandidate(context, parted)};
  const cuda::KernelLaunch finish = finishKernel(context, product, parted);
  for (cuda::Candidate &candidate : firsts) {
    candidate.name += fmt::format(", {} parts", parted.parts);
    candidate.launches.emplace_back(finish);
    candidates.push_back(std::move(candidate));
  }
  return candidates;
}

} // namespace quadrel::compiler::gpu
