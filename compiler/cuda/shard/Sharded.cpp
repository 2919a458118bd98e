#include "compiler/cuda/shard/Sharded.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {
void RankProgram::add(cuda::Transfer transfer) {
  if (transfer.to < 0)
    transfer.to = addTensor(kernels, {{kernels.tensors[transfer.from].type.dtype, {1}}, "receipt"});
  TensorType &type = kernels.tensors[transfer.to].type;
  type.shape = {type.size()};
  const size_t reads = transfer.from < 0 ? 0 : 1;
  kernels.main.steps.emplace_back(plainKernel(
      Assemble{std::vector(reads, Axes{0}), Scalar{type.dtype}},
      std::vector(reads, Operand{transfer.from, View::contiguous({1})}), type, transfer.to));
  transfers.emplace(transfer.to, transfer);
}

std::set<TensorId> RankProgram::standIns() const {
  std::set<TensorId> results;
  for (const auto &[result, transfer] : transfers)
    results.insert(result);
  return results;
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
