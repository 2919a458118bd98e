#include "compiler/tile/plan/CodeletSpec.hpp"

#include "lib/support/Overloaded.hpp"

#include <fmt/core.h>

#include <array>

namespace quadrel::compiler {

std::string nameOf(const CodeletSpec &spec) {
  const auto join = [](std::string_view kind, DType type) {
    return fmt::format("{}_{}", kind, toString(type));
  };
  return std::visit(
      Overloaded{[&](const MapCodelet &map) {
                   const Instruction &last = map.body.instructions[map.body.results.back()];
                   return join(last.kind == Instruction::Kind::Apply
                                   ? "map_" + std::string(toString(last.op))
                                   : "map_copy",
                               last.type);
                 },
                 [&](const MatrixCodelet &c) {
                   return join(c.tapRank == 0 ? "matmul" : "convolve", c.operand);
                 },
                 [&](const PackedMatrixCodelet &c) { return join("packed_matmul", c.operand); },
                 [&](const WindowCodelet &c) {
                   return join(c.weighted ? "depthwise" : "pool", c.operand);
                 },
                 [&](const ReduceCodelet &c) {
                   return join("reduce_" + std::string(toString(c.combine)), c.operand);
                 },
                 [&](const LineCodelet &c) {
                   constexpr std::array names{"arg_reduce", "scan", "sort", "softmax", "norm"};
                   return join(names[static_cast<size_t>(c.kind)], c.operand);
                 },
                 [&](const AttentionCodelet &c) { return join("attention", c.operand); },
                 [&](const GatherCodelet &c) { return join("gather", c.bits); },
                 [&](const MergeCodelet &c) { return join("merge", c.type); },
                 [&](const ScatterCodelet &c) { return join("scatter", c.operand); }},
      spec);
}

int64_t codeBytes(const CodeletSpec &spec, const Target &target) {
  // A body stands twice, for vectors and for the tail.
  const int64_t loop = target.loopInstructions;
  const int64_t matrixPipeline = target.matrixInstructions;
  const int64_t plainBody = target.bodyInstructions;
  const int64_t instructions =
      std::visit(Overloaded{[&](const MapCodelet &c) -> int64_t {
                              return (loop * (c.outerRank + 1)) +
                                     (2 * (c.body.instructions.size() + c.body.results.size()));
                            },
                            [&](const MatrixCodelet &c) {
                              return (loop * (c.rowRank + c.tapRank + 3)) + matrixPipeline;
                            },
                            [&](const PackedMatrixCodelet &) {
                              return (loop * 6) + matrixPipeline + (2 * plainBody);
                            },
                            [&](const WindowCodelet &c) {
                              return (loop * ((2 * c.tapRank) + 2)) + (2 * plainBody);
                            },
                            [&](const AttentionCodelet &) {
                              return (loop * 12) + (2 * matrixPipeline) + (4 * plainBody);
                            },
                            [&](const auto &) { return (loop * 3) + (2 * plainBody); }},
                 spec);
  return target.codeletBaseBytes + (instructions * target.instructionBytes);
}

} // namespace quadrel::compiler
