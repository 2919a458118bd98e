#include "compiler/tile/plan/Describe.hpp"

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
      : ProductUnit(operand, operand == DType::F16 ? around.partials : accumulatorOf(operand),
                    around.target) {}

  /// For a matmul or a convolution, whose operands may be codes of 8 bits.
  static ProductUnit of(const Space &space, std::span<const DType> encodings,
                        const Surroundings &around) {
    if (encodings.empty())
      return {space.inputs[0].type, around};
    ProductUnit unit(encodings[0], isInteger(encodings[0]) ? DType::I32 : DType::F32,
                     around.target);
    if (sizeOf(encodings[1]) == 1)
      unit.weights_ = encodings[1];
    return unit;
  }

  MatrixCodelet codelet(int64_t rowRank, int64_t tapRank) const {
    return {.operand = operand_,
            .result = partial_,
            .rowRank = rowRank,
            .tapRank = tapRank,
            .passInputs = isHalf(partial_) ? inputGrain() : 0,
            .weights = weights_};
  }

  DType partial() const { return partial_; }
  int64_t inputGrain() const { return grain_ ? grain_->inputs : lanes_; }
  int64_t outputGrain() const { return grain_ ? grain_->outputs : lanes_; }

  tile::Work quicker(const tile::Work &a, const tile::Work &b) const {
    return tile::cycles(a, *target_) <= tile::cycles(b, *target_) ? a : b;
  }

  tile::Work work(const Product &product) const {
    const tile::Work vector =
        vectorWork(product.repeats * product.rows * product.outputs,
                   (product.inputs * multiplyAdd_) + target_->dotFinishCycles);
    if (!grain_)
      return vector;
    const int64_t passes = product.repeats * ceilDiv(product.inputs, grain_->inputs) *
                           ceilDiv(product.outputs, grain_->outputs);
    return quicker(tile::matrixWork(*grain_, passes, product.rows, *target_), vector);
  }

private:
  ProductUnit(DType operand, DType partial, const Target &target)
      : target_(&target), operand_(operand), partial_(partial),
        lanes_(vectorGrain(operand, target)), grain_(tile::matrixGrain(operand, partial, target)),
        // The vector unit takes codes only once they are widened.
        multiplyAdd_(tile::elementCycles(
            ir::Pointwise::Mul, sizeOf(operand) == 1 && operand != partial ? partial : operand,
            target)) {}

  const Target *target_;
  DType operand_;
  std::optional<DType> weights_;
  DType partial_;
  int64_t lanes_;
  std::optional<tile::MatrixGrain> grain_;
  double multiplyAdd_;
};

/// The batch and spatial axes of an op that slides a window. They come first in its space.
class Sliding {
public:
  /// A stride under a window of one would bring in rows that are never read, so it becomes a part
  /// of the image's view.
  Sliding(Space &space, std::vector<ir::Window> window) : window_(std::move(window)) {
    Access &image = space.inputs[0];
    for (size_t i = 0; i < window_.size(); ++i) {
      ir::Window &axis = window_[i];
      if (axis.size != 1 || axis.padLow != 0 || axis.padHigh != 0)
        continue;
      if (auto view = image.operand.view.sliced(i + 1, 0, space.axes[i + 1].extent, axis.stride)) {
        image.operand.view = std::move(*view);
        image.dims[i + 1].scale = axis.stride = 1;
      }
    }
  }

  int64_t rowRank() const { return tapRank() + 1; }
  int64_t tapRank() const { return std::ssize(window_); }
  const ir::Window &last() const { return window_.back(); }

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
};

/// Pooling, and with weights as a second input, a depthwise convolution.
void describeChannelwise(Space &space, const Sliding &sliding, ir::Combine combine,
                         const Surroundings &around) {
  const DType type = space.inputs[0].type;
  const bool hasWeights = space.inputs.size() > 1;
  space.axes.back().grain = vectorGrain(type, around.target);
  if (hasWeights)
    space.inputs[1].transpose({1, 0});
  space.heldType = combine == ir::Combine::Max ? type : accumulatorOf(type);
  space.flops = elementCount(space.extents()) * sliding.taps() * (hasWeights ? 2 : 1);
  const double each = sliding.taps() * combineCycles(combine, type, around.target);
  space.work = [each](const Shape &block) { return vectorWork(elementCount(block), each); };
  const WindowCodelet codelet{type, *space.heldType, combine, hasWeights, sliding.tapRank()};
  space.call = [=, image = space.inputs[0]](const Shape &block, bool) {
    const Shape strides = image.strides(block);
    const WindowArguments<int64_t> arguments{.channels = block.back(),
                                             .rows = sliding.rowLoops(block, strides),
                                             .taps = sliding.tapLoops(strides)};
    return Call{codelet, {}, flatten(arguments)};
  };
}

} // namespace

void describeContract(Space &space, const Surroundings &around, std::span<const DType> encodings) {
  const ProductUnit unit = ProductUnit::of(space, encodings, around);
  space.axes[2].grain = unit.outputGrain();
  space.axes[3].grain = unit.inputGrain();
  space.heldType = space.partialType = unit.partial();
  space.flops = 2 * elementCount(space.extents());
  // A left operand that the whole batch shares comes to a tile once.
  Access &left = space.inputs[0];
  const bool isShared = space.axes[0].extent > 1 && left.operand.view.stride(0) == 0;
  if (isShared) {
    left.operand.view.axes[0].clear();
    left.dims[0] = {};
  }
  // Either operand can be the one that the matrix unit holds, but the left one gives the result
  // transposed, and putting that right takes a cycle for each element.
  space.work = [unit](const Shape &block) {
    tile::Work swapped = unit.work({block[0], block[2], block[3], block[1]});
    swapped.vectorCycles += block[1] > 1 && block[2] > 1 ? block[0] * block[1] * block[2] : 0;
    return unit.quicker(unit.work({block[0], block[1], block[3], block[2]}), swapped);
  };
  space.call = [isShared, codelet = unit.codelet(1, 0)](const Shape &block, bool accumulate) {
    const int64_t m = block[1];
    const int64_t n = block[2];
    const int64_t k = block[3];
    const MatrixArguments<int64_t> arguments{.accumulate = int64_t{accumulate},
                                             .groups = block[0],
                                             .xGroupStride = isShared ? 0 : m * k,
                                             .wGroupStride = k * n,
                                             .yGroupStride = m * n,
                                             .columns = n,
                                             .wTapStride = k,
                                             .yRowStride = n,
                                             .rows = {{m, k}}};
    return Call{codelet, {3}, flatten(arguments)};
  };
}

void describePackedContract(Space &space, const ir::PackedContract &op,
                            const Surroundings &around) {
  enum Name : std::uint8_t { M, N, G };
  const DType type = space.inputs[0].type;
  Surroundings exact = around;
  exact.partials = DType::F32;
  const ProductUnit unit(type, exact);
  const int64_t length = space.inputs[0].operand.view.extent(2);
  space.axes[N].grain = unit.outputGrain();
  space.inputs[1].transpose({1, 2, 0});
  for (Access &perBlock : std::span(space.inputs).subspan(2)) {
    perBlock.transpose({1, 0});
    perBlock.dropBroadcasts();
  }
  space.heldType = space.partialType = unit.partial();
  space.flops = 2 * elementCount(space.extents()) * length;
  // An estimate. The scalar unit shifts and masks codes into the mantissas of a 32-bit word, and
  // the vector unit then applies the zero and the scale.
  const auto cyclesOf = [&](ir::Pointwise kind, DType of) {
    return tile::elementCycles(kind, of, around.target);
  };
  const double each =
      ((cyclesOf(ir::Pointwise::Shr, DType::U32) + cyclesOf(ir::Pointwise::And, DType::U32)) *
       static_cast<double>(sizeOf(type)) / 4) +
      cyclesOf(ir::Pointwise::Sub, type) + cyclesOf(ir::Pointwise::Mul, type);
  space.work = [=](const Shape &block) {
    tile::Work work = unit.work({1, block[M], block[G] * length, block[N]});
    work.vectorCycles += vectorWork(block[G] * length * block[N], each).vectorCycles;
    return work;
  };
  space.call = [=, scales = space.inputs[2], zeros = space.inputs[3]](const Shape &block,
                                                                      bool accumulate) {
    const auto isSplat = [](const Access &access) { return access.dims[1].axis == Index::none; };
    const PackedMatrixArguments<int64_t> arguments{.accumulate = int64_t{accumulate},
                                                   .rows = block[M],
                                                   .xRowStride = block[G] * length,
                                                   .columns = block[N],
                                                   .blockLength = length,
                                                   .scaleStride = scales.strides(block)[0],
                                                   .zeroStride = zeros.strides(block)[0]};
    return Call{PackedMatrixCodelet{type, op.bits, isSplat(scales), isSplat(zeros)},
                {G},
                flatten(arguments)};
  };
}

void describeConvolve(Space &space, const ir::Convolve &op, const Surroundings &around,
                      std::span<const DType> encodings) {
  const Sliding sliding(space, op.window);
  if (!space.reducedAxis())
    return describeChannelwise(space, sliding, ir::Combine::Sum, around);

  const ProductUnit unit = ProductUnit::of(space, encodings, around);
  const int64_t group = sliding.rowRank();
  const int64_t out = group + 1;
  const int64_t in = group + 2;
  space.axes[out].grain = unit.outputGrain();
  space.axes[in].grain = unit.inputGrain();
  space.inputs[1].transpose({0, 2, 3, 1});
  space.heldType = space.partialType = unit.partial();
  space.flops = 2 * elementCount(space.extents()) * sliding.taps();
  space.work = [=](const Shape &block) {
    // Neighbouring pixels lie side by side, so the last window axis can extend the channels.
    const int64_t joined =
        block[group] == 1 && sliding.last().dilation == 1 ? sliding.last().size : 1;
    return unit.work({block[group] * sliding.taps() / joined, sliding.rowsOf(block),
                      block[in] * joined, block[out]});
  };
  const MatrixCodelet codelet = unit.codelet(sliding.rowRank(), sliding.tapRank());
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
}

void describeAttention(Space &space, const ir::Attention &op, const Surroundings &around) {
  enum Name : std::uint8_t { B, S, G, R, T, E };
  const DType type = space.inputs[0].type;
  const DType wide = accumulatorOf(type);
  Surroundings exact = around;
  exact.partials = DType::F32;
  const ProductUnit unit(type, exact);
  const int64_t depth = space.inputs[1].operand.view.extent(3);
  const Shape all = space.extents();
  space.axes[T].grain = unit.inputGrain();
  space.inputs[1].transpose({0, 2, 3, 1});
  space.inputs[2].transpose({0, 2, 1, 3});
  std::ranges::for_each(std::span(space.inputs).subspan(3), &Access::dropBroadcasts);
  AttentionCodelet codelet{.operand = type,
                           .causal = op.causal,
                           .zeroMaskedRows = op.zeroMaskedRows,
                           .zeroNaNRows = op.zeroNaNRows,
                           .addsFill = op.addsFill,
                           .hasLengths = op.hasLengths};
  for (const Access &input :
       std::span(space.inputs).subspan(3, op.adjustments(space.inputs.size())))
    (input.type == DType::Bool ? codelet.mask : codelet.bias) = {
        input.type, input.dims.back().axis == Index::none};
  space.heldType = wide;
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
}

void describePool(Space &space, const ir::Pool &op, const Surroundings &around) {
  describeChannelwise(space, Sliding(space, op.window), op.combine, around);
}

} // namespace quadrel::compiler
