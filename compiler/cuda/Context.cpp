#include "compiler/cuda/Context.hpp"

#include "compiler/cuda/Templates.hpp"
#include "lib/storage/Digest.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace quadrel::compiler::gpu {

Context::Context(const KernelProgram &kernels, const cuda::Gpu &gpu, int64_t breadth)
    : breadth(breadth) {
  program.gpu = gpu;
  program.prelude = fmt::format("{}\n{}", templateNamed("prelude"), templateNamed("pointwise"));
  program.preparation = kernels.preparation;
  for (const TensorInfo &tensor : kernels.tensors)
    program.buffers.push_back({tensor.type.dtype, tensor.type.size(), tensor.prepared});
  for (const Port &port : kernels.inputs)
    if (port.operand)
      program.buffers[port.operand->tensor].role = port.role;
}

bool Context::areWeights(std::span<const Operand> operands) const {
  return std::ranges::all_of(operands, [&](const Operand &operand) { return isWeight(operand); });
}

bool Context::hasTensorCoresFor(DType type) const {
  const bool needsAmpere =
      type == DType::BF16 || type == DType::I8 || type == DType::U8 || (type == DType::F32 && tf32);
  return type == DType::F16 || (needsAmpere && gpu().arch >= 80);
}

cuda::BufferId Context::addBuffer(DType type, int64_t size) {
  program.buffers.push_back({type, size});
  return program.buffers.size() - 1;
}

std::int32_t Context::addSource(std::string_view family, std::string text) {
  const std::string name = fmt::format("{}_{}", family, digest(text).substr(0, 16));
  const auto [entry, isNew] = sourceByName_.emplace(name, program.sources.size());
  if (isNew) {
    constexpr std::string_view placeholder = "KERNEL";
    text.replace(text.rfind(placeholder), placeholder.size(), name);
    program.sources.push_back({name, std::move(text)});
  }
  return entry->second;
}

} // namespace quadrel::compiler::gpu
