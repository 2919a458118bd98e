#include "compiler/cuda/training/RolledEpilogue.hpp"

#include "compiler/cuda/Access.hpp"

#include <fmt/core.h>

namespace quadrel::compiler::gpu {
namespace {

/// The floats of a warp's staging memory.
constexpr int64_t stagedFloats = 8 * 72;

bool isStream(const Operand &extra) { return asRows(extra.view).stride(0) != 0; }

/// An estimate for one thread, with so many passes in a piece.
int64_t registersOf(const Context &context, const Product &product, const HopperPlan &plan,
                    int64_t together) {
  const Kernel &kernel = *product.kernel;
  const int64_t width = widthFor(context, kernel, product.n);
  int64_t registers =
      plan.sums() + 24 + (together * width) + (kernel.summedResults * (width + (plan.tileN / 32)));
  for (const Operand &extra : kernel.extras) {
    const int64_t words =
        asRows(extra.view).stride(1) == 0 ? 1 : ceilDiv(width * sizeOf(context.typeOf(extra)), 4);
    registers += isStream(extra) ? 2 * together * words : words;
  }
  return registers;
}

int64_t togetherIn(const Context &context, const Product &product, const HopperPlan &plan) {
  return registersOf(context, product, plan, 2) <= plan.registers() ? 2 : 1;
}

} // namespace

bool canRoll(const Context &context, const Product &product, const HopperPlan &plan) {
  const int64_t summed = product.kernel->summedResults;
  return context.isTraining && isHalf(product.type) && plan.splits == 1 && plan.tileN % 64 == 0 &&
         widthFor(context, *product.kernel, product.n) >= 4 &&
         summed * plan.tileN <= stagedFloats &&
         (summed == 0 || registersOf(context, product, plan, 1) <= plan.registers());
}

bool isRolled(const Context &context, const Product &product, const HopperPlan &plan) {
  constexpr size_t longBody = 10;
  const Kernel &kernel = *product.kernel;
  return (kernel.summedResults > 0 || kernel.body.instructions.size() >= longBody) &&
         canRoll(context, product, plan);
}

double streamingCycles(const Context &context, const Product &product, const HopperPlan &plan) {
  constexpr double latency = 700;
  const Kernel &kernel = *product.kernel;
  if (!isRolled(context, product, plan) || std::ranges::none_of(kernel.extras, isStream))
    return 0;
  return latency * plan.sums() / widthFor(context, kernel, product.n) /
         togetherIn(context, product, plan) / plan.teams / plan.residents;
}

void writeRolledEpilogue(Writer &writer, const Context &context, const Product &product,
                         const HopperPlan &plan) {
  const Kernel &kernel = *product.kernel;
  writer.integer("TOGETHER", togetherIn(context, product, plan));
  std::string copies;
  for (size_t i = 0; i < kernel.extras.size(); ++i)
    if (isStream(kernel.extras[i]))
      copies += fmt::format("  fixed.e{0} = streams.e{0};\n", i);
  writer.code(fmt::format(
      "DEVICE Extras withStreams(Extras fixed, const Extras &streams) {{\n{}  return fixed;\n}}\n",
      copies));
}

} // namespace quadrel::compiler::gpu
