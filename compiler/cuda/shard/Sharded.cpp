#include "compiler/cuda/shard/Sharded.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {

void addCommunication(KernelProgram &program, Communicate call, std::optional<TensorId> from,
                      std::optional<TensorId> to) {
  std::vector<Operand> inputs;
  if (from)
    inputs.push_back({*from, View::contiguous({program.tensors[*from].type.size()})});
  if (!to)
    to = addTensor(program, {{program.tensors[from.value()].type.dtype, {1}}, "receipt"});
  TensorType &type = program.tensors[*to].type;
  type.shape = {type.size()};
  program.main.steps.emplace_back(plainKernel(call, std::move(inputs), type, *to));
}

bool updatesInPart(const KernelProgram &program, const Step &step,
                   const std::set<TensorId> &parameters) {
  const auto *kernel = std::get_if<Kernel>(&step);
  return (kernel == nullptr || isPlainScatter(*kernel)) &&
         std::ranges::any_of(resultsOf(step), [&](TensorId result) {
           return parameters.contains(ownerOf(program, result));
         });
}

} // namespace quadrel::compiler::gpu
