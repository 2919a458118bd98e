// Offers a product to cuBLASLt or cuDNN, with as much of its body as they can fuse.
#include "compiler/cuda/Access.hpp"
#include "compiler/cuda/Product.hpp"

#include <utility>

namespace quadrel::compiler::gpu {
namespace {

/// Recognises activation(anchor + residual + bias), with the terms in any order.
class EpilogueMatcher {
public:
  EpilogueMatcher(const Context &context, const Kernel &kernel)
      : context_(context), kernel_(kernel) {}

  std::optional<cuda::Epilogue> match() {
    if (kernel_.results.size() != 1)
      return std::nullopt;
    epilogue_.result = kernel_.results[0];
    const Instruction *last = &at(kernel_.body.results[0]);
    if (applies(*last, ir::Pointwise::Convert) && last->type == DType::F32)
      return at(last->operands[0]).kind == Instruction::Kind::Anchor ? std::optional(epilogue_)
                                                                     : std::nullopt;
    if (applies(*last, ir::Pointwise::Relu) || applies(*last, ir::Pointwise::GeluTanh)) {
      epilogue_.activation =
          last->op == ir::Pointwise::Relu ? cuda::Activation::Relu : cuda::Activation::GeluTanh;
      last = &at(last->operands[0]);
    }
    return addTerm(*last) && hasAnchor_ ? std::optional(epilogue_) : std::nullopt;
  }

private:
  const Instruction &at(std::int32_t index) const { return kernel_.body.instructions[index]; }
  static bool applies(const Instruction &instruction, ir::Pointwise op) {
    return instruction.kind == Instruction::Kind::Apply && instruction.op == op;
  }

  bool addTerm(const Instruction &term) {
    if (term.type != kernel_.anchorType)
      return false;
    if (applies(term, ir::Pointwise::Add))
      return addTerm(at(term.operands[0])) && addTerm(at(term.operands[1]));
    if (term.kind == Instruction::Kind::Anchor)
      return !std::exchange(hasAnchor_, true);
    return term.kind == Instruction::Kind::Extra && addExtra(kernel_.extras[term.operands[0]]);
  }

  bool addExtra(const Operand &extra) {
    const View rows = asRows(extra.view);
    const bool isBias = rows.stride(0) == 0 && rows.stride(1) == 1 && !epilogue_.bias;
    // Of all the operands, only cuBLASLt's residual may lie where the result does.
    if (extra.tensor == epilogue_.result &&
        (isBias || !std::holds_alternative<ir::Contract>(kernel_.anchor)))
      return false;
    std::optional<cuda::Address> &slot = isBias ? epilogue_.bias : epilogue_.residual;
    if (slot || !(isBias || rows.isContiguous()) ||
        rows.offset % chunkOf(context_.typeOf(extra)) != 0)
      return false;
    slot = cuda::Address{extra.tensor, rows.offset};
    return true;
  }

  const Context &context_;
  const Kernel &kernel_;
  cuda::Epilogue epilogue_;
  bool hasAnchor_ = false;
};

std::optional<cuda::Launch> callOf(const Context &context, const Product &product,
                                   const cuda::Epilogue &epilogue) {
  const Kernel &kernel = *product.kernel;
  if (product.gradient != nullptr) {
    const std::vector<Operand> &inputs = kernel.inputs;
    // One of cuDNN's engines gave a wrong gradient for a window with uneven padding.
    const auto isEven = [](const ir::Window &along) { return along.padLow == along.padHigh; };
    if (!inputs[0].view.isContiguous() ||
        !std::ranges::all_of(product.gradient->forward.window, isEven) ||
        product.n * product.m * product.batch != elementCount(kernel.shape))
      return std::nullopt;
    return cuda::ConvolutionCall{
        *asStrided(inputs[0]),
        {{inputs[1].tensor, inputs[1].view.offset}, kernel.shape, rowMajorStrides(kernel.shape)},
        product.gradient->forward.window,
        inputs[1].view.shape(),
        epilogue,
        context.tf32,
        true};
  }
  if (product.convolve == nullptr) {
    const std::optional<cuda::Strided> lhs = asStrided(
        {product.lhs.tensor,
         product.lhs.view.transposed(product.lhsIsTurned ? Axes{0, 2, 1} : Axes{0, 1, 2})},
        {0});
    const bool isDepthMajor = !asStrided(product.rhs, {0});
    const std::optional<cuda::Strided> rhs =
        asStrided(isDepthMajor ? kernel.inputs[1] : product.rhs, {0});
    if (!lhs || !rhs || lhs->strides[1] < lhs->shape[2] || rhs->strides[1] < rhs->shape[2])
      return std::nullopt;
    return cuda::MatmulCall{*lhs, *rhs, epilogue, context.tf32, isDepthMajor, product.lhsIsTurned};
  }
  if (!kernel.inputs[0].view.isContiguous() || !kernel.inputs[1].view.isContiguous())
    return std::nullopt;
  return cuda::ConvolutionCall{*asStrided(kernel.inputs[0]),
                               *asStrided(kernel.inputs[1]),
                               product.convolve->window,
                               kernel.shape,
                               epilogue,
                               context.tf32};
}

} // namespace

Candidates libraryCandidates(Context &context, const Product &product, bool mayAddKernel) {
  const Kernel &kernel = *product.kernel;
  const int64_t chunk = chunkOf(product.type);
  if (!isFloat(product.type) || product.type == DType::F64 ||
      product.lhs.view.offset % chunk != 0 || product.rhs.view.offset % chunk != 0 ||
      !callOf(context, product, {}))
    return {};
  if (product.gradient != nullptr) {
    // cuDNN gives the gradient in its operands' type.
    const cuda::BufferId sums = context.addBuffer(product.type, elementCount(kernel.shape));
    return {
        {"cuDNN and a kernel",
         {*callOf(context, product, {sums}), elementwiseKernel(context, bodyOn(kernel, sums))}}};
  }
  const std::string name = product.convolve != nullptr ? "cuDNN" : "cuBLASLt";
  Candidates candidates;
  const std::optional<cuda::Epilogue> fused = EpilogueMatcher(context, kernel).match();
  if (fused)
    candidates.push_back({name, {*callOf(context, product, *fused)}});
  // cuDNN has few engines that fuse in true f32.
  if (mayAddKernel &&
      (!fused || (product.convolve != nullptr && !context.hasTensorCoresFor(product.type)))) {
    // The sums stay in f32, as they do in our own kernels.
    const cuda::BufferId sums = context.addBuffer(DType::F32, elementCount(kernel.shape));
    candidates.push_back(
        {name + " and a kernel",
         {*callOf(context, product, {sums}), elementwiseKernel(context, bodyOn(kernel, sums))}});
  }
  return candidates;
}

} // namespace quadrel::compiler::gpu
