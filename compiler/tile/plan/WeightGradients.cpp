#include "compiler/tile/plan/WeightGradients.hpp"

#include "compiler/training/Editing.hpp"

#include <algorithm>
#include <utility>

namespace quadrel::compiler {
namespace {

class Lowering {
public:
  explicit Lowering(KernelProgram &program) : program_(program) {}

  void lower(Block &block) {
    for (Step &step : std::exchange(block.steps, {})) {
      if (auto *loop = std::get_if<Loop>(&step)) {
        lower(loop->body);
      } else if (auto *branch = std::get_if<Branch>(&step)) {
        lower(branch->thenBlock);
        lower(branch->elseBlock);
      } else if (auto &kernel = std::get<Kernel>(step);
                 std::holds_alternative<ir::WeightGradient>(kernel.anchor)) {
        toProduct(kernel, block);
      }
      block.steps.push_back(std::move(step));
    }
  }

private:
  /// A dense copy, at `origin` among zeros of that shape.
  Operand placed(const Operand &operand, const Axes &origin, const Shape &shape,
                 const Kernel &reader, Block &block) {
    const TensorInfo info{{program_.tensors[operand.tensor].type.dtype, shape},
                          program_.tensors[operand.tensor].name};
    Assemble assemble{{origin}};
    if (shape != operand.view.shape())
      assemble.fill = Scalar{info.type.dtype, 0};
    Kernel copy = plainKernel(std::move(assemble), {operand}, info.type, addTensor(program_, info));
    copy.sources = reader.sources;
    const TensorId result = copy.results.front();
    block.steps.emplace_back(std::move(copy));
    return {result, View::contiguous(shape)};
  }

  Operand reshaped(Operand operand, const Shape &shape, const Kernel &reader, Block &block) {
    if (!operand.view.reshaped(shape))
      operand = placed(operand, Axes(operand.view.rank()), operand.view.shape(), reader, block);
    return {operand.tensor, operand.view.reshaped(shape).value()};
  }

  /// [G, taps..., N, pixels..., C].
  Operand patchesOf(const Kernel &kernel, const ir::Convolve &op, Block &block) {
    Operand image = kernel.inputs[0];
    const int64_t last = image.view.rank() - 1;
    Shape padded = image.view.shape();
    Axes origin(padded.size());
    for (int64_t axis = 1; axis < last; ++axis) {
      origin[axis] = op.window[axis - 1].padLow;
      padded[axis] += origin[axis] + op.window[axis - 1].padHigh;
    }
    if (padded != image.view.shape() ||
        std::ranges::any_of(image.view.axes, [](const auto &axis) { return axis.size() > 1; }))
      image = placed(image, origin, padded, kernel, block);

    View view{image.view.offset};
    const auto addAxis = [&](int64_t extent, int64_t along, int64_t step) {
      std::vector<Factor> &factors = view.axes.emplace_back();
      if (extent > 1)
        factors.push_back({extent, image.view.stride(along).value() * step});
    };
    const int64_t channels = padded.back() / op.groups;
    addAxis(op.groups, last, channels);
    for (int64_t axis = 1; axis < last; ++axis)
      addAxis(op.window[axis - 1].size, axis, op.window[axis - 1].dilation);
    addAxis(padded.front(), 0, 1);
    for (int64_t axis = 1; axis < last; ++axis)
      addAxis(kernel.inputs[1].view.extent(axis), axis, op.window[axis - 1].stride);
    addAxis(channels, last, 1);
    return {image.tensor, std::move(view)};
  }

  void toProduct(Kernel &kernel, Block &block) {
    const ir::Convolve op = std::get<ir::WeightGradient>(kernel.anchor).forward;
    const int64_t outputs = kernel.shape.front() / op.groups;
    const int64_t pixels = elementCount(kernel.inputs[1].view.shape()) / kernel.shape.front();
    const int64_t channels = kernel.shape.back();
    const int64_t taps = elementCount(kernel.shape) / kernel.shape.front() / channels;
    const Shape shape{op.groups * taps, outputs, channels};
    Operand cotangent = reshaped(kernel.inputs[1], {pixels, op.groups, 1, outputs}, kernel, block);
    cotangent.view =
        cotangent.view.transposed({1, 2, 3, 0}).broadcast({op.groups, taps, outputs, pixels});
    cotangent = reshaped(cotangent, {shape[0], outputs, pixels}, kernel, block);
    const Operand patches =
        reshaped(patchesOf(kernel, op, block), {shape[0], pixels, channels}, kernel, block);
    if (taps == 1) {
      for (Operand &extra : kernel.extras)
        extra = reshaped(extra, shape, kernel, block);
      for (const TensorId result : kernel.results)
        program_.tensors[result].type.shape = shape;
      kernel.anchor = ir::Contract();
      kernel.inputs = {cotangent, patches};
      kernel.shape = shape;
      return;
    }

    // The fused work follows apart, since it has the taps after the outputs.
    Kernel product{.anchor = ir::Contract(),
                   .inputs = {cotangent, patches},
                   .shape = shape,
                   .anchorType = kernel.anchorType,
                   .body = {{{Instruction::Kind::Anchor, kernel.anchorType}}},
                   .sources = kernel.sources};
    BodyEditor body(program_, product);
    const TensorId sums = body.store(
        isHalf(kernel.anchorType) ? body.apply(ir::Pointwise::Convert, DType::F32, {0}) : 0,
        program_.tensors[kernel.results.front()].name);
    block.steps.emplace_back(std::move(product));
    kernel = bodyOn(std::move(kernel), sums);
    kernel.extras.back().view = View::contiguous({op.groups, taps, outputs, channels})
                                    .transposed({0, 2, 1, 3})
                                    .reshaped(kernel.shape)
                                    .value();
  }

  KernelProgram &program_;
};

} // namespace

void lowerWeightGradients(KernelProgram &program) { Lowering(program).lower(program.main); }

} // namespace quadrel::compiler
