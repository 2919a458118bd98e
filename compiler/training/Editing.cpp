#include "compiler/training/Editing.hpp"

#include "lib/ir/Ops.hpp"

#include <algorithm>

namespace quadrel::compiler {
namespace {

/// Keeps the instructions and the extras that the kernel's results need. It keeps its anchor only
/// if they need that.
void pruneBody(Kernel &kernel) {
  using enum Instruction::Kind;
  std::vector<Instruction> &instructions = kernel.body.instructions;
  std::vector<bool> isNeeded(instructions.size());
  for (const std::int32_t result : kernel.body.results)
    isNeeded[result] = true;
  for (size_t i = instructions.size(); i-- > 0;)
    if (isNeeded[i] && instructions[i].kind == Apply)
      for (const std::int32_t operand : instructions[i].operands)
        isNeeded[operand] = true;

  if (const auto anchor = std::ranges::find(instructions, Anchor, &Instruction::kind);
      anchor != instructions.end() && !isNeeded[anchor - instructions.begin()]) {
    kernel.anchor = Elementwise();
    kernel.inputs.clear();
  }

  std::vector<Instruction> kept;
  std::vector<Operand> extras;
  std::vector<std::int32_t> numbers(instructions.size());
  for (size_t i = 0; i < instructions.size(); ++i) {
    if (!isNeeded[i])
      continue;
    numbers[i] = static_cast<std::int32_t>(kept.size());
    Instruction &own = kept.emplace_back(std::move(instructions[i]));
    if (own.kind == Extra) {
      extras.push_back(kernel.extras[own.operands.front()]);
      own.operands = {static_cast<std::int32_t>(extras.size() - 1)};
    } else if (own.kind == Apply) {
      for (std::int32_t &operand : own.operands)
        operand = numbers[operand];
    }
  }
  for (std::int32_t &result : kernel.body.results)
    result = numbers[result];
  instructions = std::move(kept);
  kernel.extras = std::move(extras);
}

void pruneResults(Kernel &kernel, const std::vector<bool> &isLive) {
  const size_t before = kernel.results.size();
  for (size_t i = before; i-- > 0;)
    if (!isLive[kernel.results[i]]) {
      kernel.results.erase(kernel.results.begin() + static_cast<int64_t>(i));
      kernel.body.results.erase(kernel.body.results.begin() + static_cast<int64_t>(i));
    }
  if (kernel.results.size() < before)
    pruneBody(kernel);
}

void prune(Block &block, std::vector<bool> &isLive) {
  for (const Operand &yield : block.yields)
    isLive[yield.tensor] = true;
  std::vector<Step> kept;
  for (size_t i = block.steps.size(); i-- > 0;) {
    Step &step = block.steps[i];
    if (std::ranges::none_of(resultsOf(step), [&](TensorId result) { return isLive[result]; }))
      continue;
    if (auto *kernel = std::get_if<Kernel>(&step)) {
      pruneResults(*kernel, isLive);
    } else if (auto *branch = std::get_if<Branch>(&step)) {
      prune(branch->thenBlock, isLive);
      prune(branch->elseBlock, isLive);
    } else {
      prune(std::get<Loop>(step).body, isLive);
    }
    forEachOperand(step, [&](const Operand &read) { isLive[read.tensor] = true; });
    kept.push_back(std::move(step));
  }
  std::ranges::reverse(kept);
  block.steps = std::move(kept);
}

} // namespace

Operand repeatedAs(TensorId tensor, const Shape &shape) {
  return {tensor, View::contiguous(Shape(shape.size(), 1)).broadcast(shape)};
}

Operand literalAs(KernelProgram &program, Scalar value, const Shape &shape) {
  const ir::ValueId prepared = ir::constant(*program.preparation, value).id;
  return repeatedAs(addTensor(program, {{value.type, {}}, "constant", prepared}), shape);
}

TensorId BodyEditor::store(std::int32_t value, std::string name) {
  const DType type = kernel_.body.instructions[value].type;
  kernel_.body.results.push_back(value);
  return kernel_.results.emplace_back(
      addTensor(program_, {{type, kernel_.shape}, std::move(name)}));
}

const std::vector<std::string> &sourcesOf(const Step &step) {
  return *std::visit([](const auto &each) { return &each.sources; }, step);
}

void removeDeadCode(KernelProgram &program) {
  std::vector<bool> isLive(program.tensors.size());
  for (const Port &output : program.outputs)
    if (output.operand)
      isLive[output.operand->tensor] = true;
  prune(program.main, isLive);
}

} // namespace quadrel::compiler
