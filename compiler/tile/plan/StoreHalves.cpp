#include "compiler/tile/plan/StoreHalves.hpp"

#include "compiler/training/Editing.hpp"
#include "compiler/training/Sweeps.hpp"

#include <algorithm>
#include <map>

namespace quadrel::compiler {
namespace {

/// Adds the tensors that are read by something which needs their own type.
void noteTyped(const Block &block, std::set<TensorId> &typed) {
  for (const Operand &yield : block.yields)
    typed.insert(yield.tensor);
  for (const Step &step : block.steps)
    if (const auto *loop = std::get_if<Loop>(&step)) {
      for (const Operand &initial : loop->initial)
        typed.insert(initial.tensor);
      noteTyped(loop->body, typed);
    } else if (const auto *kernel = std::get_if<Kernel>(&step); kernel == nullptr) {
      forEachOperand(step, [&](const Operand &read) { typed.insert(read.tensor); });
    } else if (!std::holds_alternative<ir::Reduce>(kernel->anchor)) {
      for (const Operand &input : kernel->inputs)
        typed.insert(input.tensor);
    }
}

/// `twins` gets the results that a kernel already stores as halves too.
void narrow(KernelProgram &program, Block &block, const std::set<TensorId> &typed,
            std::map<TensorId, TensorId> &twins) {
  for (Step &step : block.steps) {
    if (auto *loop = std::get_if<Loop>(&step))
      narrow(program, loop->body, typed, twins);
    auto *kernel = std::get_if<Kernel>(&step);
    for (size_t i = 0; kernel != nullptr && i < kernel->results.size(); ++i) {
      ScalarBody &body = kernel->body;
      const Instruction &last = body.instructions[body.results[i]];
      if (last.kind != Instruction::Kind::Apply || last.op != ir::Pointwise::Convert ||
          last.type != DType::F32 || typed.contains(kernel->results[i]))
        continue;
      // A sum of halves that is widened at once has never been rounded, and may be beyond a half.
      const std::int32_t half = last.operands.front();
      const Instruction &before = body.instructions[half];
      const bool isSum = before.kind == Instruction::Kind::Anchor &&
                         (std::holds_alternative<ir::Reduce>(kernel->anchor) || isBackward(step));
      if (!isHalf(before.type) || isSum)
        continue;
      if (const auto stored = std::ranges::find(body.results, half); stored != body.results.end()) {
        twins[kernel->results[i]] = kernel->results[stored - body.results.begin()];
      } else {
        program.tensors[kernel->results[i]].type.dtype = before.type;
        body.results[i] = half;
      }
    }
  }
}

/// The body now takes the anchor's element as a half, and widens it first.
void widenAnchor(ScalarBody &body, DType half) {
  for (std::int32_t &result : body.results)
    ++result;
  for (Instruction &step : body.instructions)
    if (step.kind == Instruction::Kind::Anchor)
      step = {Instruction::Kind::Apply, DType::F32, ir::Pointwise::Convert, {0}};
    else if (step.kind == Instruction::Kind::Apply)
      for (std::int32_t &operand : step.operands)
        ++operand;
  body.instructions.insert(body.instructions.begin(), {Instruction::Kind::Anchor, half});
}

/// `casts` has the halves that earlier steps have made of whole parameters.
void gatherHalves(const KernelProgram &program, Block &block, std::map<TensorId, TensorId> casts) {
  const std::set<TensorId> parameters = boundTensorsOf(program);
  for (Step &step : block.steps) {
    if (auto *loop = std::get_if<Loop>(&step))
      gatherHalves(program, loop->body, casts);
    auto *kernel = std::get_if<Kernel>(&step);
    if (kernel == nullptr)
      continue;
    std::vector<Instruction> &instructions = kernel->body.instructions;
    if (std::holds_alternative<Elementwise>(kernel->anchor) && instructions.size() == 2 &&
        kernel->extras.size() == 1 && kernel->body.results == std::vector<std::int32_t>{1} &&
        instructions[1].op == ir::Pointwise::Convert && isHalf(instructions[1].type) &&
        parameters.contains(kernel->extras[0].tensor) && readsWhole(program, kernel->extras[0]))
      casts[kernel->extras[0].tensor] = kernel->results.front();
    if (!std::holds_alternative<ir::Gather>(kernel->anchor) || kernel->anchorType != DType::F32 ||
        !casts.contains(kernel->inputs[0].tensor))
      continue;
    kernel->inputs[0].tensor = casts.at(kernel->inputs[0].tensor);
    kernel->anchorType = program.tensors[kernel->inputs[0].tensor].type.dtype;
    widenAnchor(kernel->body, kernel->anchorType);
  }
}

} // namespace

void storeHalves(KernelProgram &program) {
  gatherHalves(program, program.main, {});
  std::set<TensorId> typed;
  noteTyped(program.main, typed);
  for (const Port &output : program.outputs)
    if (output.operand)
      typed.insert(output.operand->tensor);
  std::map<TensorId, TensorId> twins;
  narrow(program, program.main, typed, twins);
  for (Step &step : program.main.steps)
    editOperands(step, [&](Operand &read) {
      if (twins.contains(read.tensor))
        read.tensor = twins.at(read.tensor);
    });
  removeDeadCode(program);
}

} // namespace quadrel::compiler
