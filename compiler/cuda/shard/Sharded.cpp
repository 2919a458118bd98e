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

bool mayHaveBatch(const Port &input) {
  return input.role == ir::ParameterRole::Input && input.operand && input.type.rank() > 0;
}

bool updatesInPart(const KernelProgram &program, const Step &step,
                   const std::set<TensorId> &parameters) {
  const auto *kernel = std::get_if<Kernel>(&step);
  return (kernel == nullptr || isPlainScatter(*kernel)) &&
         std::ranges::any_of(resultsOf(step), [&](TensorId result) {
           return parameters.contains(ownerOf(program, result));
         });
}

int64_t batchOf(const KernelProgram &program) {
  std::map<int64_t, int64_t> bytes{{1, 0}};
  for (const Port &port : program.inputs)
    if (mayHaveBatch(port))
      bytes[port.type.shape[0]] += port.type.byteSize();
  return std::ranges::max_element(bytes, {}, [](const auto &entry) { return entry.second; })->first;
}

double secondsOf(const KernelProgram &program, const Step &step) {
  constexpr double launchSeconds = 2e-6;
  constexpr double bytesPerSecond = 2e12;
  double bytes = 0;
  forEachOperand(step, [&](const Operand &operand) {
    const TensorType &type = program.tensors[operand.tensor].type;
    bytes += std::min(type.size(), elementCount(operand.view.shape())) * sizeOf(type.dtype);
  });
  double arithmetic = 0;
  if (const auto *kernel = std::get_if<Kernel>(&step)) {
    const double macsPerSecond = isHalf(kernel->anchorType) ? 250e12 : 20e12;
    bytes += elementCount(kernel->shape) * sizeOf(kernel->anchorType);
    arithmetic = multiplyAddsOf(*kernel) / macsPerSecond;
  }
  return launchSeconds + std::max(arithmetic, bytes / bytesPerSecond);
}

} // namespace quadrel::compiler::gpu
