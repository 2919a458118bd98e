#include "compiler/tile/plan/TiedWeights.hpp"

#include "compiler/tile/plan/StepTensors.hpp"

namespace quadrel::compiler {
namespace {

bool readsTransposed(const Kernel &kernel) {
  return std::holds_alternative<ir::Contract>(kernel.anchor) &&
         kernel.inputs[1].view.stride(1) == 1 && kernel.inputs[1].view.extent(2) > 1;
}

} // namespace

TiedWeights tiedWeightsOf(const KernelProgram &program) {
  TiedWeights transposed;
  TiedWeights plain;
  forEachKernel(program.main, [&](const Kernel &kernel) {
    for (size_t i = 0; i < kernel.inputs.size(); ++i)
      if (const TensorId tensor = kernel.inputs[i].tensor; program.tensors[tensor].prepared)
        (i == 1 && readsTransposed(kernel) ? transposed : plain).insert(tensor);
  });
  std::erase_if(transposed, [&](TensorId tensor) { return !plain.contains(tensor); });
  return transposed;
}

bool readsTied(const Kernel &kernel, const TiedWeights &tied) {
  return readsTransposed(kernel) && tied.contains(kernel.inputs[1].tensor);
}

void readAsStored(Space &space) {
  space.inputs[1].transpose({0, 2, 1});
  space.call = [plain = space.call](const Shape &block, bool accumulate) {
    Call call = plain(block, accumulate);
    std::get<MatrixCodelet>(call.codelet).isTransposed = true;
    return call;
  };
}

} // namespace quadrel::compiler
