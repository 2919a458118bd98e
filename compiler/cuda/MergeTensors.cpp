#include "compiler/cuda/MergeTensors.hpp"

#include "compiler/kernel/Steps.hpp"
#include "lib/support/Overloaded.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {
namespace {

void renameResults(Block &block, const std::vector<TensorId> &owners) {
  const auto rename = [&](std::vector<TensorId> &tensors) {
    for (TensorId &tensor : tensors)
      tensor = owners[tensor];
  };
  for (Step &step : block.steps)
    std::visit(Overloaded{[&](Kernel &kernel) { rename(kernel.results); },
                          [&](Branch &branch) {
                            rename(branch.results);
                            renameResults(branch.thenBlock, owners);
                            renameResults(branch.elseBlock, owners);
                          },
                          [&](Loop &loop) {
                            rename(loop.carried);
                            renameResults(loop.body, owners);
                          }},
               step);
}

} // namespace

void mergeSharedTensors(KernelProgram &program, InlinedTensors &inlined) {
  std::vector<TensorId> owners;
  for (TensorInfo &tensor : program.tensors) {
    owners.push_back(ownerOf(program, owners.size()));
    // This shortens the chains of the tensors that follow.
    if (tensor.reuses)
      tensor.reuses = owners.back();
  }
  const auto rename = [&](Operand &operand) { operand.tensor = owners[operand.tensor]; };
  renameResults(program.main, owners);
  for (Step &step : program.main.steps)
    editOperands(step, rename);
  for (auto &[result, kernel] : inlined) {
    std::ranges::for_each(kernel.inputs, rename);
    std::ranges::for_each(kernel.extras, rename);
  }
  for (Port &port : program.outputs)
    if (port.operand)
      rename(*port.operand);
}

} // namespace quadrel::compiler::gpu
