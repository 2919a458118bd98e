#include "compiler/cuda/Steps.hpp"

#include "lib/support/Overloaded.hpp"

namespace quadrel::compiler::gpu {

int64_t multiplyAddsOf(const Kernel &kernel) {
  const int64_t results = elementCount(kernel.shape);
  const auto shapeOf = [&](size_t input) { return kernel.inputs[input].view.shape(); };
  if (isAnyOf<ir::Contract, ir::PackedContract, ir::GatherContract>(kernel.anchor))
    return results * shapeOf(0).back();
  if (std::holds_alternative<ir::Convolve>(kernel.anchor))
    return results * (elementCount(shapeOf(1)) / shapeOf(1)[0]);
  if (std::holds_alternative<ir::Attention>(kernel.anchor))
    return (results + elementCount(shapeOf(0))) * shapeOf(1)[1];
  if (std::holds_alternative<ir::WeightGradient>(kernel.anchor))
    return results * (elementCount(shapeOf(1)) / kernel.shape[0]);
  if (std::holds_alternative<ir::AttentionGradient>(kernel.anchor))
    return 2 * (elementCount(shapeOf(kernel.inputs.size() - 1)) + elementCount(shapeOf(0))) *
           shapeOf(1)[1];
  return 0;
}

} // namespace quadrel::compiler::gpu
