#include "compiler/tile/system/RunningSums.hpp"

namespace quadrel::compiler {
namespace {

using Kind = Instruction::Kind;

/// Makes the space's epilogue read its anchor plus the tensor `sum`.
void addToAnchor(Space &space, TensorId sum, const Target &target) {
  const DType held = space.heldType.value();
  ScalarBody &body = space.epilogue.body;
  constexpr std::int32_t added = 2;
  std::vector<Instruction> steps{
      {.kind = Kind::Anchor, .type = held},
      {.kind = Kind::Extra,
       .type = held,
       .operands = {static_cast<std::int32_t>(space.extras.size())}},
      {.kind = Kind::Apply, .type = held, .op = ir::Pointwise::Add, .operands = {0, 1}}};
  std::vector<std::int32_t> moved;
  for (Instruction step : body.instructions) {
    if (step.kind == Kind::Anchor) {
      // A half is carried in f32, so this rounds nothing.
      steps[added].type = step.type;
      moved.push_back(added);
      continue;
    }
    if (step.kind == Kind::Apply)
      for (std::int32_t &operand : step.operands)
        operand = moved[operand];
    moved.push_back(static_cast<std::int32_t>(steps.size()));
    steps.push_back(std::move(step));
  }
  body.instructions = std::move(steps);
  for (std::int32_t &result : body.results)
    result = moved[result];
  space.extras.push_back(
      accessOf({sum, View::contiguous(space.resultShape())}, held, space.resultAxes));
  space.epilogue.elementCycles += tile::elementCycles(ir::Pointwise::Add, held, target);
}

} // namespace

// A gather's partial results are bits, whatever its type.
bool canKeepRunningSums(const Task &task) {
  return task.space.combine == ir::Combine::Sum && task.space.heldType == task.space.partialType;
}

std::vector<Task> withRunningSums(const Task &task, int64_t parts, TaskTensors &tensors,
                                  const Target &target) {
  const DType held = task.space.heldType.value();
  const std::string name = tensors[task.results.front()].info.name + " (running sum)";
  std::vector<Task> chain(parts, task);
  for (int64_t part = 0; part < parts; ++part) {
    Task &own = chain[part];
    if (part + 1 < parts) {
      own.space.extras.clear();
      own.space.epilogue = {.body = {{{.type = held}}, {0}},
                            .resultTypes = {held},
                            .elementCycles = tile::streamCycles(held, target)};
      own.results = {static_cast<TensorId>(tensors.size())};
      tensors.push_back({.info = {{held, task.space.resultShape()}, name}, .isPartial = true});
    }
    if (part > 0)
      addToAnchor(own.space, chain[part - 1].results.front(), target);
    own.reads = own.space.reads();
  }
  return chain;
}

} // namespace quadrel::compiler
