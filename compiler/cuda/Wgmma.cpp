#include "compiler/cuda/Wgmma.hpp"

#include "compiler/cuda/Writer.hpp"

#include <fmt/core.h>

namespace quadrel::compiler::gpu {
namespace {

/// `operands` follow the sums, and number their `inputs` from columns / 2 on.
std::string wgmma(DType left, DType right, int64_t columns, const std::string &operands,
                  std::string_view inputs, int64_t addsAt) {
  std::string registers;
  std::string constraints;
  for (int64_t i = 0; i < columns / 2; ++i) {
    registers += fmt::format("{}%{}", i == 0 ? "" : ", ", i);
    constraints +=
        fmt::format("{}\"+{}\"(sums[{}])", i == 0 ? "" : ", ", isInteger(left) ? 'r' : 'f', i);
  }
  return fmt::format("  asm volatile(\"{{\\n.reg .pred adds;\\nsetp.ne.b32 adds, %{0}, 0;\\n\"\n"
                     "      \"wgmma.mma_async.sync.aligned.m64n{1}k{2}.{3} \"\n"
                     "      \"{{{4}}}, {5};\\n}}\"\n      : {6}\n      : {7});\n",
                     addsAt, columns, 32 / sizeOf(left), productTypes(left, right), registers,
                     operands, constraints, inputs);
}

std::string_view operandType(DType type) {
  switch (type) {
  case DType::I8:
    return "s8";
  case DType::F8E4M3FN:
    return "e4m3";
  case DType::F8E5M2:
    return "e5m2";
  case DType::F32:
    return "tf32";
  default:
    return typeName(type);
  }
}

} // namespace

std::string productTypes(DType left, DType right) {
  return fmt::format("{}.{}.{}", isInteger(left) ? "s32" : "f32", operandType(left),
                     operandType(right));
}

std::string multiplyCodesFunction(DType left, DType right, int64_t columns) {
  const int64_t at = columns / 2;
  return fmt::format(
      "DEVICE void multiply(Value *sums, u64 left, u64 right, int adds) {{\n{}}}\n",
      wgmma(left, right, columns,
            fmt::format("%{}, %{}, adds{}", at, at + 1, isInteger(left) ? "" : ", 1, 1"),
            R"("l"(left), "l"(right), "r"(adds))", at + 2));
}

std::string multiplyFunction(DType type, int64_t columns, bool leftIsTurned, bool rightIsTurned) {
  const int64_t at = columns / 2;
  return fmt::format(
      "DEVICE void multiply(f32 *sums, u64 left, u64 right, int adds) {{\n{}}}\n",
      wgmma(
          type, type, columns,
          fmt::format("%{}, %{}, adds, 1, 1{}", at, at + 1,
                      isHalf(type) ? fmt::format(", {:d}, {:d}", leftIsTurned, rightIsTurned) : ""),
          R"("l"(left), "l"(right), "r"(adds))", at + 2));
}

std::string multiplyHeldFunction(DType type, int64_t columns, bool rightIsTurned) {
  const int64_t at = columns / 2;
  return fmt::format(
      "DEVICE void multiplyHeld(f32 *sums, const u32 *left, u64 right, int adds = 1) {{\n{}}}\n",
      wgmma(type, type, columns,
            fmt::format("{{%{}, %{}, %{}, %{}}}, %{}, adds, 1, 1, {:d}", at, at + 1, at + 2, at + 3,
                        at + 4, rightIsTurned),
            R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right), "r"(adds))",
            at + 5));
}

} // namespace quadrel::compiler::gpu
