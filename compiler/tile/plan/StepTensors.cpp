#include "compiler/tile/plan/StepTensors.hpp"

#include "lib/support/Overloaded.hpp"

#include <set>

namespace quadrel::compiler {
namespace {

class OuterReads {
public:
  explicit OuterReads(const Step &step) { visit(step); }

  std::vector<TensorId> all() const {
    std::vector<TensorId> outer;
    std::ranges::set_difference(read_, made_, std::back_inserter(outer));
    return outer;
  }

private:
  void note(const std::vector<Operand> &operands, const std::vector<TensorId> &results) {
    for (const Operand &operand : operands)
      read_.insert(operand.tensor);
    made_.insert(results.begin(), results.end());
  }

  void visit(const Block &block) {
    for (const Step &step : block.steps)
      visit(step);
    note(block.yields, {});
  }

  void visit(const Step &step) {
    std::visit(Overloaded{[&](const Kernel &kernel) {
                            note(kernel.inputs, kernel.results);
                            note(kernel.extras, {});
                          },
                          [&](const Branch &branch) {
                            note({branch.condition}, branch.results);
                            visit(branch.thenBlock);
                            visit(branch.elseBlock);
                          },
                          [&](const Loop &loop) {
                            note(loop.initial, loop.carried);
                            visit(loop.body);
                          }},
               step);
  }

  std::set<TensorId> read_;
  std::set<TensorId> made_;
};

/// For each tensor, the first of the chain whose memory it reuses.
std::vector<TensorId> ownersOf(const std::vector<TensorInfo> &tensors) {
  std::vector<TensorId> owners(tensors.size(), -1);
  for (TensorId tensor = 0; tensor < std::ssize(tensors); ++tensor) {
    std::vector<TensorId> chain{tensor};
    while (owners[chain.back()] < 0 && tensors[chain.back()].reuses)
      chain.push_back(tensors[chain.back()].reuses.value());
    const TensorId owner = owners[chain.back()] < 0 ? chain.back() : owners[chain.back()];
    for (const TensorId link : chain)
      owners[link] = owner;
  }
  return owners;
}

} // namespace

std::vector<TensorId> outerReadsOf(const Step &step) { return OuterReads(step).all(); }

void forEachKernel(const Block &block, const std::function<void(const Kernel &)> &visit) {
  for (const Step &step : block.steps)
    std::visit(Overloaded{[&](const Kernel &kernel) { visit(kernel); },
                          [&](const Branch &branch) {
                            forEachKernel(branch.thenBlock, visit);
                            forEachKernel(branch.elseBlock, visit);
                          },
                          [&](const Loop &loop) { forEachKernel(loop.body, visit); }},
               step);
}

std::map<int64_t, Axes> scheduleOverwrites(const KernelProgram &program) {
  if (std::ranges::none_of(program.outputs,
                           [](const Port &port) { return port.overwrites.has_value(); }))
    return {};
  const std::vector<TensorId> owners = ownersOf(program.tensors);
  const int64_t end = std::ssize(program.main.steps);
  Axes madeAt(owners.size());
  // By owner.
  Axes lastUse(owners.size());
  for (int64_t index = 0; index < end; ++index) {
    for (const TensorId tensor : outerReadsOf(program.main.steps[index]))
      lastUse[owners[tensor]] = index;
    for (const TensorId tensor : resultsOf(program.main.steps[index]))
      madeAt[tensor] = lastUse[owners[tensor]] = index;
  }
  for (const Port &port : program.outputs)
    if (port.operand)
      lastUse[owners[port.operand->tensor]] = end;

  std::map<int64_t, Axes> schedule;
  for (int64_t output = 0; output < std::ssize(program.outputs); ++output)
    if (const Port &port = program.outputs[output]; port.overwrites) {
      const std::optional<Operand> &old = program.inputs[*port.overwrites].operand;
      schedule[std::max(madeAt[port.operand.value().tensor], old ? lastUse[old->tensor] : 0)]
          .push_back(output);
    }
  return schedule;
}

} // namespace quadrel::compiler
