#include "compiler/training/Accumulation.hpp"

#include "compiler/training/Editing.hpp"

#include <algorithm>
#include <utility>

namespace quadrel::compiler {
namespace {

/// If the kernel makes `next`, it now rounds that to f16, and reads `sum` as such.
void narrowAddition(KernelProgram &program, Kernel &kernel, TensorId sum, TensorId next) {
  const auto result = std::ranges::find(kernel.results, next);
  if (result == kernel.results.end())
    return;
  for (Instruction &step : kernel.body.instructions)
    if (step.kind == Instruction::Kind::Extra && kernel.extras[step.operands.front()].tensor == sum)
      step.type = DType::F16;
  std::int32_t &stored = kernel.body.results[result - kernel.results.begin()];
  stored = BodyEditor(program, kernel).apply(ir::Pointwise::Convert, DType::F16, {stored});
}

} // namespace

bool isAccumulation(const Step &step, const ir::TrainingStep &training) {
  return std::holds_alternative<Loop>(step) && !training.accumulation.empty() &&
         std::ranges::count(sourcesOf(step), training.accumulation) > 0;
}

const Loop *accumulationOf(const KernelProgram &program, const ir::TrainingStep &training) {
  for (size_t index = program.main.steps.size(); index-- > 0;)
    if (isAccumulation(program.main.steps[index], training))
      return &std::get<Loop>(program.main.steps[index]);
  return nullptr;
}

Loop *accumulationOf(KernelProgram &program, const ir::TrainingStep &training) {
  return const_cast<Loop *>(accumulationOf(std::as_const(program), training));
}

// Pointwise work carries an f16 in f32, so the kernels that only read a sum need no change.
void narrowSums(KernelProgram &program, Loop &loop) {
  std::set<TensorId> fixed;
  std::set<TensorId> products;
  for (const Port &output : program.outputs)
    if (output.operand)
      fixed.insert(output.operand->tensor);
  for (const Block *block : {&program.main, &loop.body})
    for (const Step &step : block->steps)
      if (const auto *kernel = std::get_if<Kernel>(&step)) {
        for (const Operand &input : kernel->inputs)
          fixed.insert(input.tensor);
        // A convolution's weights get their product by way of one more kernel, which reorders it.
        const bool reorders = std::holds_alternative<Elementwise>(kernel->anchor) &&
                              std::ranges::any_of(kernel->extras, [&](const Operand &extra) {
                                return products.contains(extra.tensor) &&
                                       program.tensors[extra.tensor].type.dtype == DType::F32;
                              });
        if (reorders || (std::holds_alternative<ir::Contract>(kernel->anchor) &&
                         kernel->anchorType == DType::F16))
          products.insert(kernel->results.begin(), kernel->results.end());
      } else if (std::get_if<Loop>(&step) != &loop) {
        forEachOperand(step, [&](const Operand &read) { fixed.insert(read.tensor); });
      }
  for (size_t i = firstSum; i < loop.carried.size(); ++i) {
    const TensorId sum = loop.carried[i];
    const TensorId next = loop.body.yields[i].tensor;
    if (!products.contains(next) || fixed.contains(sum) ||
        program.tensors[sum].type.dtype != DType::F32)
      continue;
    program.tensors[sum].type.dtype = program.tensors[next].type.dtype = DType::F16;
    for (Step &step : loop.body.steps)
      if (auto *adder = std::get_if<Kernel>(&step))
        narrowAddition(program, *adder, sum, next);
    loop.initial[i] = literalAs(program, {DType::F16, 0}, loop.initial[i].view.shape());
  }
}

void setTrips(KernelProgram &program, Loop &loop, int64_t trips) {
  Kernel kernel{.shape = {1}, .sources = loop.sources};
  BodyEditor body(program, kernel);
  const std::int32_t trip = body.readScalar(loop.carried[tripIndex]);
  const std::int32_t next = body.apply(ir::Pointwise::Add, {trip, body.integerLike(trip, 1)});
  const std::int32_t goesOn =
      body.apply(ir::Pointwise::Lt, DType::Bool, {next, body.integerLike(trip, trips)});
  loop.body.yields.front() = wholeAs(body.store(goesOn, "more trips"), {});
  loop.body.yields[tripIndex] = wholeAs(body.store(next, "trip"), {});
  loop.body.steps.emplace_back(std::move(kernel));
  loop.assumedTrips = trips;
}

} // namespace quadrel::compiler
