#include "compiler/kernel/Bodies.hpp"

#include <algorithm>

namespace quadrel::compiler {

std::int32_t BodyWriter::add(const Instruction &instruction) {
  std::vector<Instruction> &all = kernel_.body.instructions;
  const size_t index = std::ranges::find(all, instruction) - all.begin();
  if (index == all.size())
    all.push_back(instruction);
  return index;
}

std::int32_t BodyWriter::read(const Operand &operand, DType type) {
  const View view = *operand.view.reshaped(kernel_.shape);
  const auto isSame = [&](const Operand &extra) {
    return extra.tensor == operand.tensor && extra.view == view;
  };
  const std::int32_t index = std::ranges::find_if(kernel_.extras, isSame) - kernel_.extras.begin();
  if (index == std::ssize(kernel_.extras))
    kernel_.extras.push_back({operand.tensor, view});
  return add({.kind = Instruction::Kind::Extra, .type = type, .operands = {index}});
}

std::int32_t BodyWriter::literal(Scalar value) {
  return add({.kind = Instruction::Kind::Literal, .type = value.type, .literal = value});
}

std::int32_t BodyWriter::integerLike(std::int32_t value, int64_t integer) {
  return literal(Scalar::ofInteger(kernel_.body.instructions[value].type, integer));
}

std::int32_t BodyWriter::apply(ir::Pointwise op, DType type, std::vector<std::int32_t> operands) {
  return add({Instruction::Kind::Apply, type, op, std::move(operands)});
}

std::int32_t BodyWriter::apply(ir::Pointwise op, const std::vector<std::int32_t> &operands) {
  return apply(op, kernel_.body.instructions[operands.back()].type, operands);
}

std::vector<std::int32_t> BodyWriter::copy(const Kernel &from,
                                           const std::vector<std::int32_t> &values,
                                           const Substitute &substitute) {
  std::vector<std::optional<std::int32_t>> copies(from.body.instructions.size());
  const std::function<std::int32_t(std::int32_t)> copyOf = [&](std::int32_t value) {
    std::optional<std::int32_t> &made = copies[value];
    if (!made && substitute)
      made = substitute(value);
    if (made)
      return *made;
    Instruction instruction = from.body.instructions[value];
    if (instruction.kind == Instruction::Kind::Apply)
      std::ranges::transform(instruction.operands, instruction.operands.begin(), copyOf);
    const Operand *extra = extraAt(from, value);
    made = extra != nullptr ? read(*extra, instruction.type) : add(instruction);
    return *made;
  };
  std::vector<std::int32_t> results;
  std::ranges::transform(values, std::back_inserter(results), copyOf);
  return results;
}

Kernel anchorOnly(Kernel kernel) {
  kernel.body = {};
  kernel.extras.clear();
  kernel.results.clear();
  return kernel;
}

void dropResult(Kernel &kernel, TensorId result) {
  const auto at = std::ranges::find(kernel.results, result) - kernel.results.begin();
  kernel.results.erase(kernel.results.begin() + at);
  kernel.body.results.erase(kernel.body.results.begin() + at);
  Kernel fresh = anchorOnly(kernel);
  fresh.results = kernel.results;
  fresh.body.results = BodyWriter(fresh).copy(kernel, kernel.body.results);
  kernel = std::move(fresh);
}

const Operand *extraAt(const Kernel &kernel, std::int32_t value) {
  const Instruction &instruction = kernel.body.instructions[value];
  return instruction.kind == Instruction::Kind::Extra ? &kernel.extras[instruction.operands[0]]
                                                      : nullptr;
}

std::int32_t sumsOf(const ScalarBody &body) {
  const std::vector<Instruction> &all = body.instructions;
  const auto isSums = [](const Instruction &each) {
    return each.kind == Instruction::Kind::Anchor && anchorIndexOf(each) == 0;
  };
  return std::ranges::find_if(all, isSums) - all.begin();
}

std::optional<std::int32_t> soleUserOf(const ScalarBody &body, std::int32_t value) {
  std::optional<std::int32_t> user;
  int64_t uses = std::ranges::count(body.results, value);
  for (std::int32_t i = 0; i < std::ssize(body.instructions); ++i)
    if (const Instruction &each = body.instructions[i];
        each.kind == Instruction::Kind::Apply && std::ranges::count(each.operands, value) > 0) {
      uses += std::ranges::count(each.operands, value);
      user = i;
    }
  return uses == 1 ? user : std::nullopt;
}

bool canTakeShape(const Kernel &kernel, const Shape &shape) {
  return std::ranges::all_of(
      kernel.extras, [&](const Operand &extra) { return extra.view.reshaped(shape).has_value(); });
}

} // namespace quadrel::compiler
