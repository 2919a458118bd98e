#include "compiler/cuda/Scoring.hpp"

#include <fmt/core.h>

#include <array>
#include <cmath>

namespace quadrel::compiler::gpu {

void writeScoring(Writer &writer, const Context &context, const ir::Attention &attention,
                  std::span<const Operand> operands) {
  const Shape queries = operands[0].view.shape();
  const Shape keys = operands[1].view.shape();
  const DType type = context.typeOf(operands[0]);
  const bool isBiased = attention.hasBias(operands.size());
  // The keys after a query must be sure to weigh nothing. A finite fill must be outweighed by a key
  // that the query sees.
  const bool skipsFuture = attention.causal && (std::isinf(attention.fill) ||
                                                (attention.fill <= ir::Attention::absorbing &&
                                                 operands.size() == 3 && queries[1] <= keys[1]));
  writer.extent("QUERIES", queries[1]);
  writer.extent("KEYS", keys[1]);
  writer.extent("HEADS", queries[2]);
  writer.extent("GROUPS", keys[2]);
  writer.extent("DEPTH", keys[3]);
  writer.real("SCALE", attention.scale);
  writer.flag("SKIPS_FUTURE", skipsFuture);
  writer.flag("FILLS_FUTURE", attention.causal && !skipsFuture);
  writer.flag("ADDS_FILL", attention.addsFill);
  writer.flag("BIASED", isBiased);
  writer.flag("MASKED", attention.masked);
  writer.flag("HAS_LENGTHS", attention.hasLengths);
  writer.alias("Element", type);
  writer.alias("Bias", isBiased ? context.typeOf(operands[3]) : type);
  constexpr std::array<std::string_view, 3> names{"q", "k", "v"};
  for (size_t i = 0; i < names.size(); ++i)
    writer.operand(names[i], operands[i]);
  if (isBiased)
    writer.operand("bias", operands[3]);
  if (attention.masked)
    writer.operand("mask", operands[attention.maskIndex(operands.size())]);
  if (attention.hasLengths)
    writer.operand("lengths", operands.back());
  writer.code(fmt::format("DEVICE Value fill() {{ return {}; }}\n",
                          literal(Scalar::ofReal(accumulatorOf(type), attention.fill))));
  writer.include("adjustments");
}

} // namespace quadrel::compiler::gpu
