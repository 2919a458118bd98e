#include "compiler/kernel/Steps.hpp"

#include "lib/support/Overloaded.hpp"

#include <algorithm>

namespace quadrel::compiler {
namespace {

/// `AnyStep` is Step, or const Step.
template <typename AnyStep, typename Visit> void visitOperands(AnyStep &step, const Visit &visit) {
  const auto visitAll = [&](auto &operands) { std::ranges::for_each(operands, std::cref(visit)); };
  const auto visitBlock = [&](auto &block) {
    for (AnyStep &inner : block.steps)
      visitOperands(inner, visit);
    visitAll(block.yields);
  };
  if (auto *kernel = std::get_if<Kernel>(&step)) {
    visitAll(kernel->inputs);
    visitAll(kernel->extras);
  } else if (auto *branch = std::get_if<Branch>(&step)) {
    visit(branch->condition);
    visitBlock(branch->thenBlock);
    visitBlock(branch->elseBlock);
  } else {
    visitAll(std::get<Loop>(step).initial);
    visitBlock(std::get<Loop>(step).body);
  }
}

} // namespace

void forEachOperand(const Step &step, const std::function<void(const Operand &)> &visit) {
  visitOperands(step, visit);
}

void editOperands(Step &step, const std::function<void(Operand &)> &edit) {
  visitOperands(step, edit);
}

const std::vector<TensorId> &resultsOf(const Step &step) {
  return *std::visit(Overloaded{[](const Loop &loop) { return &loop.carried; },
                                [](const auto &other) { return &other.results; }},
                     step);
}

bool readsWhole(const KernelProgram &program, const Operand &operand) {
  return operand.view.isContiguous() &&
         elementCount(operand.view.shape()) == program.tensors[operand.tensor].type.size();
}

bool isPlainScatter(const Kernel &kernel) {
  return std::holds_alternative<ir::Scatter>(kernel.anchor) && kernel.results.size() == 1 &&
         kernel.body.instructions.size() == 1;
}

const Communicate *communicationOf(const Step &step) {
  const auto *kernel = std::get_if<Kernel>(&step);
  return kernel == nullptr ? nullptr : std::get_if<Communicate>(&kernel->anchor);
}

TensorId ownerOf(const KernelProgram &program, TensorId tensor) {
  while (const std::optional<TensorId> reused = program.tensors[tensor].reuses)
    tensor = *reused;
  return tensor;
}

std::set<TensorId> boundTensorsOf(const KernelProgram &program) {
  std::set<TensorId> tensors;
  for (const Port &port : program.inputs)
    if (port.operand && port.role != ir::ParameterRole::Input)
      tensors.insert(port.operand->tensor);
  return tensors;
}

TensorId addTensor(KernelProgram &program, TensorInfo tensor) {
  tensor.reuses.reset();
  program.tensors.push_back(std::move(tensor));
  return static_cast<TensorId>(program.tensors.size() - 1);
}

Kernel copyKernel(const Operand &operand, DType type, TensorId result) {
  return {.shape = operand.view.shape(),
          .anchorType = type,
          .extras = {operand},
          .body = {{{.kind = Instruction::Kind::Extra, .type = type, .operands = {0}}}, {0}},
          .results = {result}};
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

Kernel bodyOn(Kernel kernel, TensorId anchor) {
  for (Instruction &instruction : kernel.body.instructions)
    if (instruction.kind == Instruction::Kind::Anchor) {
      instruction.kind = Instruction::Kind::Extra;
      instruction.operands = {static_cast<std::int32_t>(kernel.extras.size())};
    }
  kernel.anchor = Elementwise();
  kernel.inputs.clear();
  kernel.encodings.clear();
  kernel.extras.push_back({anchor, View::contiguous(kernel.shape)});
  return kernel;
}

} // namespace quadrel::compiler
