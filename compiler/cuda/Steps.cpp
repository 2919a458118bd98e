#include "compiler/cuda/Steps.hpp"

#include "lib/support/Overloaded.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {

void forEachOperand(const Step &step, const std::function<void(const Operand &)> &visit) {
  const auto visitBlock = [&](const Block &block) {
    for (const Step &inner : block.steps)
      forEachOperand(inner, visit);
    std::ranges::for_each(block.yields, visit);
  };
  std::visit(Overloaded{[&](const Kernel &kernel) {
                          std::ranges::for_each(kernel.inputs, visit);
                          std::ranges::for_each(kernel.extras, visit);
                        },
                        [&](const Branch &branch) {
                          visit(branch.condition);
                          visitBlock(branch.thenBlock);
                          visitBlock(branch.elseBlock);
                        },
                        [&](const Loop &loop) {
                          std::ranges::for_each(loop.initial, visit);
                          visitBlock(loop.body);
                        }},
             step);
}

int64_t multiplyAddsOf(const Kernel &kernel) {
  const int64_t results = elementCount(kernel.shape);
  const auto shapeOf = [&](size_t input) { return kernel.inputs[input].view.shape(); };
  if (std::holds_alternative<ir::Contract>(kernel.anchor))
    return results * shapeOf(0)[2];
  if (std::holds_alternative<ir::Convolve>(kernel.anchor))
    return results * (elementCount(shapeOf(1)) / shapeOf(1)[0]);
  if (std::holds_alternative<ir::Attention>(kernel.anchor))
    return (results + elementCount(shapeOf(0))) * shapeOf(1)[1];
  return 0;
}

TensorId addTensor(KernelProgram &program, TensorInfo tensor) {
  program.tensors.push_back(std::move(tensor));
  return static_cast<TensorId>(program.tensors.size() - 1);
}

Kernel plainKernel(Anchor anchor, std::vector<Operand> inputs, const TensorType &type,
                   TensorId result) {
  return {.anchor = std::move(anchor),
          .inputs = std::move(inputs),
          .shape = type.shape,
          .anchorType = type.dtype,
          .body = {{{Instruction::Kind::Anchor, type.dtype}}, {0}},
          .results = {result}};
}

Kernel copyKernel(const Operand &operand, DType type, TensorId result) {
  return {.shape = operand.view.shape(),
          .anchorType = type,
          .extras = {operand},
          .body = {{{.kind = Instruction::Kind::Extra, .type = type, .operands = {0}}}, {0}},
          .results = {result}};
}

Kernel bodyOn(Kernel kernel, TensorId sums) {
  for (Instruction &instruction : kernel.body.instructions)
    if (instruction.kind == Instruction::Kind::Anchor) {
      instruction.kind = Instruction::Kind::Extra;
      instruction.operands = {static_cast<std::int32_t>(kernel.extras.size())};
    }
  kernel.anchor = Elementwise();
  kernel.inputs.clear();
  kernel.extras.push_back({sums, View::contiguous(kernel.shape)});
  return kernel;
}

} // namespace quadrel::compiler::gpu
