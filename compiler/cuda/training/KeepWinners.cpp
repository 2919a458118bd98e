#include "compiler/cuda/training/Passes.hpp"
#include "compiler/kernel/Bodies.hpp"
#include "compiler/kernel/Steps.hpp"

#include <algorithm>

namespace quadrel::compiler::gpu {

Operand addWinners(Kernel &pool, const std::function<TensorId(const TensorType &)> &addTensor) {
  int64_t taps = 1;
  for (const ir::Window &along : std::get<ir::Pool>(pool.anchor).window)
    taps *= along.size;
  const DType type = taps <= 256 ? DType::U8 : DType::U32;
  BodyWriter writer(pool);
  const std::int32_t tap = writer.add({.type = accumulatorOf(pool.anchorType), .operands = {1}});
  pool.body.results.push_back(writer.apply(ir::Pointwise::Convert, type, {tap}));
  pool.results.push_back(addTensor({type, pool.shape}));
  return {pool.results.back(), View::contiguous(pool.shape)};
}

void keepWinners(KernelProgram &program, Block &block) {
  std::multimap<TensorId, Kernel *> pools;
  for (Step &step : block.steps) {
    auto *kernel = std::get_if<Kernel>(&step);
    if (kernel == nullptr)
      continue;
    if (const auto *pool = std::get_if<ir::Pool>(&kernel->anchor);
        pool != nullptr && pool->combine == ir::Combine::Max)
      pools.emplace(kernel->inputs[0].tensor, kernel);
    const auto *gradient = std::get_if<ir::PoolGradient>(&kernel->anchor);
    if (gradient == nullptr || gradient->forward.combine != ir::Combine::Max)
      continue;
    const auto [first, end] = pools.equal_range(kernel->inputs[0].tensor);
    const auto found = std::find_if(first, end, [&](const auto &entry) {
      return entry.second->inputs[0].view == kernel->inputs[0].view &&
             std::get<ir::Pool>(entry.second->anchor).window == gradient->forward.window;
    });
    if (found != end)
      kernel->inputs[0] = addWinners(*found->second, [&](const TensorType &type) {
        return addTensor(program, {type, program.tensors[found->first].name});
      });
  }
}

} // namespace quadrel::compiler::gpu
