#include "compiler/tile/plan/Describe.hpp"

#include <fmt/core.h>

#include <bit>

namespace quadrel::compiler {
namespace {

/// A tile's product: `rows` x `inputs` by `inputs` x `outputs`, done `repeats` times.
struct Product {
  int64_t repeats, rows, inputs, outputs;
};

/// Prices a product on whichever of the matrix unit and the vector unit is quicker.
class ProductUnit {
public:
  ProductUnit(DType operand, const Surroundings &around)
      : target_(&around.target), operandBytes_(sizeOf(operand)),
        partial_(operand == DType::F16 ? around.partials : accumulatorOf(operand)),
        lanes_(vectorGrain(operand, around.target)),
        grain_(tile::matrixGrain(operand, partial_, around.target)),
        multiplyAdd_(tile::elementCycles(ir::Pointwise::Mul, operand, around.target)) {}

  DType partial() const { return partial_; }
  int64_t inputGrain() const { return grain_ ? grain_->inputs : lanes_; }
  int64_t passInputs() const { return isHalf(partial_) ? inputGrain() : 0; }
  int64_t outputGrain() const { return grain_ ? grain_->outputs : lanes_; }

  tile::Work quicker(const tile::Work &a, const tile::Work &b) const {
    return tile::cycles(a, *target_) <= tile::cycles(b, *target_) ? a : b;
  }

  tile::Work work(const Product &product) const {
    // A dot product ends by summing across its vector, and storing.
    constexpr double finishCycles = 2;
    const tile::Work vector = vectorWork(product.repeats * product.rows * product.outputs,
                                         (product.inputs * multiplyAdd_) + finishCycles);
    if (!grain_)
      return vector;
    return quicker({.passes = product.repeats * ceilDiv(product.inputs, grain_->inputs) *
                              ceilDiv(product.outputs, grain_->outputs),
                    .weightBytes = grain_->inputs * grain_->outputs * operandBytes_,
                    .rows = product.rows,
                    .rowCycles = grain_->rowCycles},
                   vector);
  }

private:
  const Target *target_;
  int64_t operandBytes_;
  DType partial_;
  int64_t lanes_;
  std::optional<tile::MatrixGrain> grain_;
  double multiplyAdd_;
};

/// The batch and spatial axes of an op that slides a window. They come first in its space.
class Sliding {
public:
  Sliding(const Kernel &kernel, std::vector<ir::Window> window)
      : window_(std::move(window)), rows_(kernel.shape.begin(), kernel.shape.end() - 1),
        image_(kernel.inputs[0]) {
    // A stride under a window of one would bring in rows that are never read.
    for (size_t i = 0; i < window_.size(); ++i) {
      ir::Window &axis = window_[i];
      if (axis.size != 1 || axis.padLow != 0 || axis.padHigh != 0)
        continue;
      if (const auto view = image_.view.sliced(i + 1, 0, rows_[i + 1], axis.stride)) {
        image_.view = *view;
        axis.stride = 1;
      }
    }
  }

  int64_t rowRank() const { return std::ssize(rows_); }
  int64_t tapRank() const { return std::ssize(window_); }
  const ir::Window &last() const { return window_.back(); }
  const Operand &image() const { return image_; }

  int64_t taps() const {
    int64_t count = 1;
    for (const ir::Window &axis : window_)
      count *= axis.size;
    return count;
  }

  int64_t rowsOf(const Shape &block) const {
    int64_t count = 1;
    for (int64_t axis = 0; axis < rowRank(); ++axis)
      count *= block[axis];
    return count;
  }

  /// A space of the rows and then `channels`, whose first input is the image. That has the rows and
  /// then `imageAxes`.
  Space space(const std::vector<Axis> &channels, const Operand &image, const Axes &imageAxes,
              Scalar fill) const {
    Space space;
    Axes axes;
    for (int64_t axis = 0; axis < rowRank(); ++axis) {
      space.axes.push_back({axis == 0 ? "batch" : fmt::format("field{}", axis - 1), rows_[axis]});
      axes.push_back(axis);
    }
    space.axes.insert(space.axes.end(), channels.begin(), channels.end());
    for (size_t axis = 0; axis < space.axes.size(); ++axis)
      if (space.axes[axis].role == Role::Parallel)
        space.resultAxes.push_back(axis);
    axes.insert(axes.end(), imageAxes.begin(), imageAxes.end());
    Access &access = space.inputs.emplace_back(accessOf(image, fill.type, axes));
    for (int64_t i = 0; i < tapRank(); ++i) {
      access.dims[i + 1] = {i + 1, window_[i].stride, window_[i].span(), -window_[i].padLow};
      if (window_[i].padLow > 0 || window_[i].padHigh > 0)
        access.fill = fill;
    }
    return space;
  }

  /// The loops over a block's rows, and over the taps, with their strides in the image.
  std::vector<StridedLoop<int64_t>> rowLoops(const Shape &block, const Shape &imageStrides) const {
    std::vector<StridedLoop<int64_t>> loops{{block[0], imageStrides[0]}};
    for (int64_t i = 0; i < tapRank(); ++i)
      loops.push_back({block[i + 1], imageStrides[i + 1] * window_[i].stride});
    return loops;
  }
  std::vector<StridedLoop<int64_t>> tapLoops(const Shape &imageStrides) const {
    std::vector<StridedLoop<int64_t>> loops(tapRank());
    for (int64_t i = 0; i < tapRank(); ++i)
      loops[i] = {window_[i].size, imageStrides[i + 1] * window_[i].dilation};
    return loops;
  }

private:
  std::vector<ir::Window> window_;
  Shape rows_;
  Operand image_;
};

/// Pooling, and with `weights` of shape [taps, channels], a depthwise convolution.
Space describeChannelwise(const Kernel &kernel, const Sliding &sliding, ir::Combine combine,
                          const std::optional<Operand> &weights, const Surroundings &around) {
  const DType type = kernel.anchorType;
  const int64_t channel = sliding.rowRank();
  Space space = sliding.space(
      {{"channels", kernel.shape.back(), Role::Parallel, vectorGrain(type, around.target)}},
      sliding.image(), {channel}, ir::identityOf(combine, type));
  if (weights)
    space.inputs.push_back(accessOf(*weights, type, {Index::none, channel}));
  space.heldType = combine == ir::Combine::Max ? type : accumulatorOf(type);
  space.flops = elementCount(kernel.shape) * sliding.taps() * (weights ? 2 : 1);
  const double each = sliding.taps() * combineCycles(combine, type, around.target);
  space.work = [each](const Shape &block) { return vectorWork(elementCount(block), each); };
  const WindowCodelet codelet{type, *space.heldType, combine, weights.has_value(),
                              sliding.tapRank()};
  space.call = [=, image = space.inputs[0]](const Shape &block, bool) {
    const Shape strides = image.strides(block);
    const WindowArguments<int64_t> arguments{.channels = block.back(),
                                             .rows = sliding.rowLoops(block, strides),
                                             .taps = sliding.tapLoops(strides)};
    return Call{codelet, {}, flatten(arguments)};
  };
  return space;
}

} // namespace

Space describeContract(const Kernel &kernel, const Surroundings &around) {
  const DType type = kernel.anchorType;
  const ProductUnit unit(type, around);
  Space space;
  space.axes = {{"batch", kernel.shape[0]},
                {"m", kernel.shape[1]},
                {"n", kernel.shape[2], Role::Parallel, unit.outputGrain()},
                {"k", kernel.inputs[0].view.extent(2), Role::Reduced, unit.inputGrain()}};
  space.resultAxes = {0, 1, 2};
  space.inputs = {accessOf(kernel.inputs[0], type, {0, 1, 3}),
                  accessOf(kernel.inputs[1], type, {0, 3, 2})};
  space.heldType = space.partialType = unit.partial();
  space.flops = 2 * elementCount(space.extents());
  // Either operand can be the one that the matrix unit holds, but the left one gives the result
  // transposed, and putting that right takes a cycle for each element.
  space.work = [unit](const Shape &block) {
    tile::Work swapped = unit.work({block[0], block[2], block[3], block[1]});
    swapped.vectorCycles += block[1] > 1 && block[2] > 1 ? block[0] * block[1] * block[2] : 0;
    return unit.quicker(unit.work({block[0], block[1], block[3], block[2]}), swapped);
  };
  space.call = [codelet = MatrixCodelet{type, unit.partial(), 1, 0, unit.passInputs()}](
                   const Shape &block, bool accumulate) {
    const int64_t m = block[1];
    const int64_t n = block[2];
    const int64_t k = block[3];
    const MatrixArguments<int64_t> arguments{.accumulate = int64_t{accumulate},
                                             .groups = block[0],
                                             .xGroupStride = m * k,
                                             .wGroupStride = k * n,
                                             .yGroupStride = m * n,
                                             .columns = n,
                                             .yRowStride = n,
                                             .rows = {{m, k}}};
    return Call{codelet, {3}, flatten(arguments)};
  };
  return space;
}

Space describeConvolve(const Kernel &kernel, const ir::Convolve &op, const Surroundings &around) {
  const DType type = kernel.anchorType;
  const Sliding sliding(kernel, op.window);
  const int64_t inputs = kernel.inputs[1].view.shape().back();
  const int64_t outputs = kernel.shape.back() / op.groups;
  Operand weights = around.reshape(kernel.inputs[1], {op.groups, outputs, sliding.taps(), inputs});
  weights.view = weights.view.transposed({0, 2, 3, 1});
  if (inputs == 1 && outputs == 1) {
    weights.view.axes = {weights.view.axes[1], weights.view.axes[0]};
    return describeChannelwise(kernel, sliding, ir::Combine::Sum, weights, around);
  }

  const ProductUnit unit(type, around);
  const int64_t group = sliding.rowRank();
  const int64_t out = group + 1;
  const int64_t in = group + 2;
  Shape grouped = sliding.image().view.shape();
  grouped.back() = op.groups;
  grouped.push_back(inputs);
  Space space =
      sliding.space({{"groups", op.groups},
                     {"outputs", outputs, Role::Parallel, unit.outputGrain()},
                     {"inputs", inputs, Role::Reduced, unit.inputGrain()}},
                    around.reshape(sliding.image(), grouped), {group, in}, Scalar{type, 0});
  space.inputs.push_back(accessOf(weights, type, {group, Index::none, in, out}));
  space.heldType = space.partialType = unit.partial();
  space.flops = 2 * elementCount(kernel.shape) * sliding.taps() * inputs;
  space.work = [=](const Shape &block) {
    // Neighbouring pixels lie side by side, so the last window axis can extend the channels.
    const int64_t joined =
        block[group] == 1 && sliding.last().dilation == 1 ? sliding.last().size : 1;
    return unit.work({block[group] * sliding.taps() / joined, sliding.rowsOf(block),
                      block[in] * joined, block[out]});
  };
  const MatrixCodelet codelet{type, unit.partial(), sliding.rowRank(), sliding.tapRank(),
                              unit.passInputs()};
  space.call = [=, image = space.inputs[0]](const Shape &block, bool accumulate) {
    const int64_t tapStride = block[in] * block[out];
    const Shape strides = image.strides(block);
    const MatrixArguments<int64_t> arguments{.accumulate = int64_t{accumulate},
                                             .groups = block[group],
                                             .xGroupStride = block[in],
                                             .wGroupStride = sliding.taps() * tapStride,
                                             .yGroupStride = block[out],
                                             .columns = block[out],
                                             .wTapStride = tapStride,
                                             .yRowStride = block[group] * block[out],
                                             .rows = sliding.rowLoops(block, strides),
                                             .taps = sliding.tapLoops(strides)};
    return Call{codelet, {in}, flatten(arguments)};
  };
  return space;
}

Space describeAttention(const Kernel &kernel, const ir::Attention &op, const Surroundings &around) {
  enum Name : std::uint8_t { B, S, G, R, T, E };
  const DType type = kernel.anchorType;
  const DType wide = accumulatorOf(type);
  Surroundings exact = around;
  exact.partials = DType::F32;
  const ProductUnit unit(type, exact);
  const Shape key = kernel.inputs[1].view.shape();
  const int64_t depth = key[3];
  Space space;
  space.axes = {{"batch", key[0]},
                {"queries", kernel.shape[1]},
                {"groups", key[2]},
                {"heads", kernel.shape[2] / key[2]},
                {"keys", key[1], Role::Reduced, unit.inputGrain()},
                {"values", kernel.shape[3], Role::Indivisible}};
  const Shape all = space.extents();
  const auto transposed = [&](size_t input, const Axes &order) {
    return Operand{kernel.inputs[input].tensor, kernel.inputs[input].view.transposed(order)};
  };
  space.resultAxes = {B, S, G, R, E};
  space.inputs = {
      accessOf(around.reshape(kernel.inputs[0], {all[B], all[S], all[G], all[R], depth}), type,
               {B, S, G, R, Index::none}),
      accessOf(transposed(1, {0, 2, 3, 1}), type, {B, G, Index::none, T}),
      accessOf(transposed(2, {0, 2, 1, 3}), type, {B, G, T, E})};
  AttentionCodelet codelet{.operand = type,
                           .causal = op.causal,
                           .zeroMaskedRows = op.zeroMaskedRows,
                           .zeroNaNRows = op.zeroNaNRows,
                           .addsFill = op.addsFill,
                           .hasLengths = op.hasLengths};
  for (const Operand &input :
       std::span(kernel.inputs).subspan(3, op.adjustments(kernel.inputs.size()))) {
    const DType own = around.typeOf(input.tensor);
    space.inputs.push_back(accessOf(around.reshape(input, {all[B], all[G], all[R], all[S], all[T]}),
                                    own, {B, G, R, S, T}, true));
    (own == DType::Bool ? codelet.mask : codelet.bias) = {
        own, space.inputs.back().dims.back().axis == Index::none};
  }
  if (op.hasLengths)
    space.inputs.push_back(accessOf(kernel.inputs.back(), DType::I32, {B}, true));
  space.heldType = space.partialType = wide;
  space.flops = 2 * all[B] * all[S] * all[G] * all[R] * all[T] * (depth + all[E]);
  space.scratchBytes = [wide](const Shape &block) {
    return block[S] * (block[T] + (2 * block[B] * block[G] * block[R])) * sizeOf(wide);
  };
  space.work = [=, target = &around.target,
                each = softmaxCycles(type, around.target)](const Shape &block) {
    const int64_t heads = block[B] * block[G] * block[R];
    tile::Work work = unit.work({heads, block[S], depth, block[T]});
    work.vectorCycles +=
        tile::cycles(unit.work({heads, block[S], block[T], block[E]}), *target) +
        tile::cycles(vectorWork(heads * block[S],
                                (block[T] * each) + (block[E] * tile::streamCycles(wide, *target))),
                     *target);
    return work;
  };
  space.call = [=, inputs = space.inputs](const Shape &block, bool accumulate) {
    auto next = inputs.begin() + 3;
    const auto stridesIf = [&](bool isThere) { return isThere ? next++->strides(block) : Shape(); };
    const AttentionArguments<int64_t> arguments{.accumulate = int64_t{accumulate},
                                                .batch = block[B],
                                                .queries = block[S],
                                                .groups = block[G],
                                                .heads = block[R],
                                                .keys = block[T],
                                                .depth = depth,
                                                .values = block[E],
                                                .allQueries = all[S],
                                                .allKeys = all[T],
                                                .scale = std::bit_cast<int64_t>(op.scale),
                                                .fill = std::bit_cast<int64_t>(op.fill),
                                                .biasStrides = stridesIf(codelet.bias.has_value()),
                                                .maskStrides = stridesIf(codelet.mask.has_value()),
                                                .lengthStrides = stridesIf(codelet.hasLengths)};
    return Call{codelet, {S, T}, flatten(arguments)};
  };
  return space;
}

Space describePool(const Kernel &kernel, const ir::Pool &op, const Surroundings &around) {
  return describeChannelwise(kernel, Sliding(kernel, op.window), op.combine, std::nullopt, around);
}

} // namespace quadrel::compiler
