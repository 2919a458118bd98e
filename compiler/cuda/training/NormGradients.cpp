// Plans kernels/normgradient.cuh.
#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/training/ColumnSums.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

struct Plan {
  Plan(const Context &context, const Kernel &kernel)
      : width(widthFor(context, kernel, kernel.shape[1])) {
    const int64_t rows = kernel.shape[0];
    const int64_t packs = kernel.shape[1] / width;
    const int64_t multiprocessors = context.gpu().multiprocessors;
    const int64_t fullLoad = multiprocessors * 512;
    // Few rows finish soonest with a pack for each thread, and many with less to share in a row.
    const bool isSpread = rows * powerAbove(packs) <= fullLoad && kernel.summedResults == 0;
    lanes = std::min<int64_t>(powerAbove(isSpread ? packs : ceilDiv(packs, 4)), 1024);
    threads = std::max<int64_t>(lanes, rows * lanes >= fullLoad ? 128 : 32);
    blocks = ceilDiv(rows, threads / lanes);
    if (kernel.summedResults == 0)
      return;
    // One block has a multiprocessor's registers, and stays for row after row.
    const int64_t most = ceilDiv(packs, lanes) * width <= 24 ? 384 : 256;
    threads = roundUp(std::min(ceilDiv(rows, multiprocessors), most / lanes) * lanes, 32);
    blocks = threads > 0 ? std::min(ceilDiv(rows, threads / lanes), multiprocessors) : 0;
  }

  int64_t width, lanes = 0, threads = 0, blocks = 0;
};

} // namespace

int64_t normGradientParts(const Context &context, const Kernel &kernel) {
  constexpr int64_t mostSums = 3;
  return kernel.summedResults <= mostSums && accumulatorOf(kernel.anchorType) == DType::F32
             ? Plan(context, kernel).blocks
             : 0;
}

cuda::KernelLaunch normGradientKernel(Context &context, const Kernel &kernel) {
  const ir::Norm &norm = std::get<ir::NormGradient>(kernel.anchor).forward;
  const Plan plan(context, kernel);
  Writer writer(context);
  writer.integer("THREADS", plan.threads);
  writer.integer("LANES", plan.lanes);
  writer.extent("BLOCKS", plan.blocks);
  writer.flag("CENTRED", norm.centred);
  writer.real("EPSILON", norm.epsilon);
  writer.operand("x", kernel.inputs[0]);
  writer.operand("g", kernel.inputs[1]);
  writer.epilogue(kernel, plan.width, 2);
  std::string visits;
  const auto visit = [&](std::string_view name, const Operand &operand) {
    if (!context.inlined.contains(operand.tensor) && operand.view.isContiguous())
      visits += fmt::format("  visit(a.{});\n", name);
  };
  visit("x", kernel.inputs[0]);
  visit("g", kernel.inputs[1]);
  for (size_t i = 0; i < kernel.extras.size(); ++i)
    visit(fmt::format("e{}", i), kernel.extras[i]);
  writer.code(fmt::format(
      "template <class Visit> DEVICE void eachStream(const Args &a, Visit visit) {{\n{}}}\n",
      visits));
  writer.include("lanes");
  return writer.finish("normgradient", plan.blocks, plan.threads);
}

} // namespace quadrel::compiler::gpu
