// The iteration space of each anchor.
#include "compiler/kernel/IterationSpace.hpp"

#include <fmt/core.h>

namespace quadrel::compiler {
namespace {

constexpr int64_t none = Index::none;

class AnchorAxes {
public:
  AnchorAxes(const Kernel &kernel, const TypeOfTensor &typeOf, const ReshapeOperand &reshape)
      : kernel_(kernel), typeOf_(typeOf), reshape_(reshape) {}

  IterationSpace operator()(const Elementwise &) const { return parallelSpace(kernel_.shape); }

  IterationSpace operator()(const Assemble &op) const {
    IterationSpace space = parallelSpace(kernel_.shape);
    for (size_t piece = 0; piece < kernel_.inputs.size(); ++piece) {
      Access &access = space.inputs.emplace_back(input(piece, space.resultAxes));
      for (size_t dim = 0; dim < access.dims.size(); ++dim)
        access.dims[dim].origin = -op.origins[piece][dim];
    }
    return space;
  }

  IterationSpace operator()(const ir::Contract &) const {
    enum Name : std::uint8_t { B, M, N, K };
    return {.axes = {{"batch", kernel_.shape[0]},
                     {"m", kernel_.shape[1]},
                     {"n", kernel_.shape[2]},
                     {"k", shapeOf(0)[2], Role::Reduced}},
            .resultAxes = {B, M, N},
            .inputs = {input(0, {B, M, K}), input(1, {B, K, N})},
            .partialType = accumulatorOf(kernel_.anchorType)};
  }

  /// Data decides which matrices are read, so a window needs its part of every one.
  IterationSpace operator()(const ir::GatherContract &) const {
    IterationSpace space = (*this)(ir::Contract());
    space.inputs[1].dims[0] = {};
    space.inputs.push_back(input(2, {0}));
    return space;
  }

  /// The sum is cut only between blocks.
  IterationSpace operator()(const ir::PackedContract &) const {
    enum Name : std::uint8_t { M, N, G };
    const Shape x = shapeOf(0);
    const int64_t blocks = shapeOf(1)[1];
    return {.axes = {{"m", x[0]}, {"n", kernel_.shape[1]}, {"blocks", blocks, Role::Reduced}},
            .resultAxes = {M, N},
            .inputs = {reshaped(0, {x[0], blocks, x[1] / blocks}, {M, G, none}),
                       input(1, {N, G, none}), input(2, {N, G}), input(3, {N, G})},
            .partialType = accumulatorOf(kernel_.anchorType)};
  }

  /// The batch and the pixels; then the groups; then, unless it is depthwise, a group's outputs and
  /// its inputs. The weights are [groups, outputs, taps, inputs], or [groups, taps].
  IterationSpace operator()(const ir::Convolve &op) const {
    const int64_t inputs = shapeOf(1).back();
    const int64_t outputs = kernel_.shape.back() / op.groups;
    const int64_t taps = elementCount(shapeOf(1)) / kernel_.shape.back() / inputs;
    const int64_t group = std::ssize(kernel_.shape) - 1;
    const Scalar zero{kernel_.anchorType, 0};
    if (inputs == 1 && outputs == 1) {
      IterationSpace space = sliding(
          op.window, {{.name = "channels", .extent = op.groups, .isPositional = true}}, zero);
      space.inputs.push_back(reshaped(1, {op.groups, taps}, {group, none}));
      return space;
    }
    Access weights =
        reshaped(1, {op.groups, outputs, taps, inputs}, {group, group + 1, none, group + 2});
    IterationSpace space = sliding(op.window,
                                   {{.name = "groups", .extent = op.groups, .isPositional = true},
                                    {"outputs", outputs},
                                    {"inputs", inputs, Role::Reduced}},
                                   zero);
    space.inputs.push_back(std::move(weights));
    space.partialType = accumulatorOf(kernel_.anchorType);
    return space;
  }

  IterationSpace operator()(const ir::Pool &op) const {
    return sliding(op.window, {{"channels", kernel_.shape.back()}},
                   ir::identityOf(op.combine, kernel_.anchorType));
  }

  IterationSpace operator()(const ir::Reduce &op) const {
    IterationSpace space = lines(Role::Reduced);
    space.resultAxes = {0, 2};
    space.combine = op.combine;
    space.partialType = accumulatorOf(space.inputs[0].type);
    return space;
  }

  IterationSpace operator()(const ir::ArgReduce &) const {
    IterationSpace space = lines(Role::Indivisible);
    space.resultAxes = {0, 2};
    return space;
  }

  IterationSpace operator()(const ir::Scan &) const { return lines(Role::Indivisible); }
  IterationSpace operator()(const ir::Sort &) const { return lines(Role::Indivisible); }
  IterationSpace operator()(const ir::Softmax &) const { return lines(Role::Indivisible); }
  IterationSpace operator()(const ir::Norm &) const { return lines(Role::Indivisible); }

  /// A part of the table gives the bits of the elements that it has, and zeros for the others.
  IterationSpace operator()(const ir::Gather &) const {
    IterationSpace space = parallelSpace(kernel_.shape);
    space.axes.push_back(
        {.name = "table", .extent = shapeOf(0)[1], .role = Role::Reduced, .isPositional = true});
    space.inputs = {input(0, {0, 3, 2}), input(1, {0, 1, 2})};
    space.combine = ir::Combine::Max;
    return space;
  }

  /// A part of a line sees every update of that line, and keeps those that fall in it.
  IterationSpace operator()(const ir::Scatter &) const {
    IterationSpace space = parallelSpace(kernel_.shape);
    space.axes[1].isPositional = true;
    space.inputs = {input(0, {0, 1, 2}), input(1, {0, none, 2}), input(2, {0, none, 2})};
    return space;
  }

  /// Partial results along the keys combine only by way of each part's softmax statistics.
  IterationSpace operator()(const ir::Attention &op) const {
    enum Name : std::uint8_t { B, S, G, R, T, E };
    const Shape keys = shapeOf(1);
    IterationSpace space{
        .axes = {{"batch", keys[0]},
                 {.name = "queries", .extent = kernel_.shape[1], .isPositional = op.causal},
                 {"groups", keys[2]},
                 {"heads", kernel_.shape[2] / keys[2]},
                 {.name = "keys", .extent = keys[1], .role = Role::Reduced, .isPositional = true},
                 {"values", kernel_.shape[3], Role::Indivisible}},
        .resultAxes = {B, S, G, R, E},
        .partialType = accumulatorOf(kernel_.anchorType)};
    const Shape all = space.extents();
    space.inputs = {reshaped(0, {all[B], all[S], all[G], all[R], keys[3]}, {B, S, G, R, none}),
                    input(1, {B, T, G, none}), input(2, {B, T, G, E})};
    for (size_t i = 0; i < op.adjustments(kernel_.inputs.size()); ++i)
      space.inputs.push_back(
          reshaped(3 + i, {all[B], all[G], all[R], all[S], all[T]}, {B, G, R, S, T}));
    if (op.hasLengths)
      space.inputs.push_back(input(kernel_.inputs.size() - 1, {B}));
    return space;
  }

  /// The samples are summed. Unless it has groups, the outputs and the inputs can be cut too.
  IterationSpace operator()(const ir::WeightGradient &op) const {
    IterationSpace space = indivisibleSpace();
    const int64_t last = std::ssize(kernel_.shape) - 1;
    space.axes.push_back({"batch", shapeOf(0)[0], Role::Reduced});
    Axes image(last + 1, none);
    image[0] = last + 1;
    Axes cotangent = image;
    if (op.forward.groups == 1) {
      space.axes[0].role = space.axes[last].role = Role::Parallel;
      image[last] = last;
      cotangent[last] = 0;
    }
    space.inputs = {input(0, image), input(1, cotangent)};
    space.partialType = accumulatorOf(kernel_.anchorType);
    return space;
  }

  IterationSpace operator()(const ir::PoolGradient &) const { return bySample(); }
  IterationSpace operator()(const ir::NormGradient &) const { return bySample(); }
  IterationSpace operator()(const ir::AttentionGradient &) const { return bySample(); }

  IterationSpace operator()(const Communicate &) const {
    IterationSpace space = indivisibleSpace();
    if (!kernel_.inputs.empty())
      space.inputs = {input(0, Axes(shapeOf(0).size(), none))};
    return space;
  }

private:
  Shape shapeOf(size_t index) const { return kernel_.inputs[index].view.shape(); }

  Access input(size_t index, const Axes &axes) const {
    return accessOf(kernel_.inputs[index], typeOf_(kernel_.inputs[index].tensor), axes);
  }

  Access reshaped(size_t index, const Shape &shape, const Axes &axes) const {
    const Operand &operand = kernel_.inputs[index];
    return accessOf(shape == shapeOf(index) ? operand : reshape_(operand, shape),
                    typeOf_(operand.tensor), axes);
  }

  IterationSpace indivisibleSpace() const {
    IterationSpace space = parallelSpace(kernel_.shape);
    for (Axis &axis : space.axes)
      axis.role = Role::Indivisible;
    return space;
  }

  /// Only the first axis, which every input has too, can be cut.
  IterationSpace bySample() const {
    IterationSpace space = indivisibleSpace();
    space.axes[0].role = Role::Parallel;
    for (size_t i = 0; i < kernel_.inputs.size(); ++i) {
      Axes axes(shapeOf(i).size(), none);
      axes[0] = 0;
      space.inputs.push_back(input(i, axes));
    }
    return space;
  }

  /// The axes of the one input, whose second has the given role.
  IterationSpace lines(Role role) const {
    IterationSpace space = parallelSpace(shapeOf(0));
    space.axes[1].role = role;
    space.inputs = {input(0, space.resultAxes)};
    return space;
  }

  /// The batch, the result's pixels and then `channels`, with the image as the first input. Of the
  /// channel axes, the image has the first and any that is reduced.
  IterationSpace sliding(const std::vector<ir::Window> &window, const std::vector<Axis> &channels,
                         Scalar padding) const {
    IterationSpace space = parallelSpace({kernel_.shape.begin(), kernel_.shape.end() - 1});
    for (size_t axis = 0; axis < space.axes.size(); ++axis)
      space.axes[axis].name = axis == 0 ? "batch" : fmt::format("field{}", axis - 1);
    Axes imageAxes = space.resultAxes;
    Shape imageShape = shapeOf(0);
    imageShape.pop_back();
    for (const Axis &channel : channels) {
      if (channel.role == Role::Parallel)
        space.resultAxes.push_back(std::ssize(space.axes));
      if (channel.role == Role::Reduced || &channel == channels.data()) {
        imageAxes.push_back(std::ssize(space.axes));
        imageShape.push_back(channel.extent);
      }
      space.axes.push_back(channel);
    }
    Access &image = space.inputs.emplace_back(reshaped(0, imageShape, imageAxes));
    for (int64_t i = 0; i < std::ssize(window); ++i) {
      image.dims[i + 1] = {i + 1, window[i].stride, window[i].span(), -window[i].padLow};
      if (window[i].padLow > 0 || window[i].padHigh > 0)
        image.fill = padding;
    }
    return space;
  }

  const Kernel &kernel_;
  const TypeOfTensor &typeOf_;
  const ReshapeOperand &reshape_;
};

} // namespace

IterationSpace iterationSpaceOf(const Kernel &kernel, const TypeOfTensor &typeOf,
                                const ReshapeOperand &reshape) {
  IterationSpace space = std::visit(AnchorAxes(kernel, typeOf, reshape), kernel.anchor);
  for (const Operand &extra : kernel.extras)
    space.extras.push_back(
        accessOf(reshape(extra, space.resultShape()), typeOf(extra.tensor), space.resultAxes));
  return space;
}

} // namespace quadrel::compiler
