#include "compiler/cuda/Packed.hpp"

#include "compiler/cuda/Access.hpp"
#include "compiler/kernel/Steps.hpp"

namespace quadrel::compiler::gpu {

int64_t blockOf(const Kernel &kernel) {
  return kernel.inputs[0].view.extent(1) / kernel.inputs[1].view.extent(1);
}

ExpandedProduct expandMatrix(Context &context, const Kernel &kernel) {
  constexpr int64_t threads = 256;
  const TensorType type{kernel.anchorType, {kernel.shape[1], kernel.inputs[0].view.extent(1)}};
  const cuda::BufferId matrix = context.addBuffer(type.dtype, type.size());
  const int64_t width = powerDividing(blockOf(kernel), chunkOf(type.dtype));
  Writer writer(context);
  writer.integer("THREADS", threads);
  writer.operand("codes", kernel.inputs[1]);
  writer.operand("scales", kernel.inputs[2]);
  writer.operand("zeros", kernel.inputs[3]);
  writer.epilogue(plainKernel(kernel.anchor, {}, type, matrix), width);
  writer.integer("BITS", std::get<ir::PackedContract>(kernel.anchor).bits);
  writer.extent("BLOCK", blockOf(kernel));
  writer.include("packed");
  const cuda::Launch launch =
      writer.finish("expand", ceilDiv(type.size() / width, threads), threads);
  ExpandedProduct result{{.name = "expand -> " + toString(type),
                          .candidates = {{"generated", {launch}}},
                          .results = {matrix},
                          .sources = kernel.sources},
                         kernel};
  for (const Operand &input : std::span(kernel.inputs).subspan(1))
    result.expansion.inputs.push_back(input.tensor);

  Kernel &product = result.product;
  product.anchor = ir::Contract();
  product.inputs = {kernel.inputs[0], {matrix, View::contiguous(type.shape).transposed({1, 0})}};
  product.shape.insert(product.shape.begin(), 1);
  for (auto *operands : {&product.inputs, &product.extras})
    for (Operand &operand : *operands)
      operand.view.axes.emplace(operand.view.axes.begin());
  return result;
}

} // namespace quadrel::compiler::gpu
