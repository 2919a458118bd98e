// The gradients of matrix products and sliding windows.
#include "lib/ir/Decompose.hpp"
#include "lib/ir/gradients/Backward.hpp"
#include "lib/ir/gradients/Gradient.hpp"
#include "lib/ir/gradients/GradientOps.hpp"
#include "lib/ir/lowerings/TransposedConvolution.hpp"
#include "lib/ir/lowerings/Unpool.hpp"

namespace quadrel::ir {
namespace {

/// What each window holds: [N, spatial..., C] becomes [N, outputs, taps, C].
Value patchesOf(Value x, const std::vector<Window> &windows, double padding) {
  const int64_t count = std::ssize(windows);
  Axes order{0};
  for (int64_t i = count; i-- > 0;) {
    const Window &window = windows[i];
    const Shape shape{window.outputSize(x.shape()[1 + i]), window.size};
    const auto along = [&](int64_t axis) { return iota(*x.function, DType::I32, shape, axis); };
    x = take(padAxis(x, 1 + i, window.padLow, window.padHigh, padding),
             (along(0) * window.stride) + (along(1) * window.dilation), 1 + i);
  }
  for (const int64_t first : {1, 2})
    for (int64_t i = 0; i < count; ++i)
      order.push_back(first + (2 * i));
  order.push_back(x.rank() - 1);
  x = transpose(x, order);
  const Shape &shape = x.shape();
  return reshape(x, {shape[0], sizeOfAxes(shape, 1, 1 + count),
                     sizeOfAxes(shape, 1 + count, x.rank() - 1), shape.back()});
}

/// The gradient of a convolution's input, as convolutions of the cotangent with flipped weights.
/// With a stride, the input positions q * stride + r meet only every stride-th tap. So each phase r
/// is a convolution of its own, and the phases are interleaved.
class InputGradient {
public:
  InputGradient(const Convolve &op, const Shape &input, Value g) : op_(op), input_(input), g_(g) {}

  /// Windows that tile the input are one product instead, and so are those with many phases.
  bool applies() const {
    constexpr int64_t mostPhases = 8;
    int64_t phases = 1;
    for (const Window &along : op_.window) {
      phases *= std::min(along.stride, mostPhases + 1);
      if (along.stride > 1 && (along.dilation > 1 || along.size == along.stride))
        return false;
    }
    return phases <= mostPhases;
  }

  Value of(Value weights) const {
    const Shape &shape = weights.shape();
    const int64_t last = weights.rank();
    Axes order = axisRange(0, last + 1);
    std::swap(order[1], order[last]);
    const Value swapped = transpose(
        reshape(weights, spliced(shape, 0, 1, {op_.groups, shape[0] / op_.groups})), order);
    return interleave(reshape(swapped, spliced(swapped.shape(), 0, 2, {input_.back()})), {});
  }

private:
  /// `windows` has those of the axes whose phase is chosen, for which `weights` has the taps.
  Value interleave(Value weights, std::vector<Window> windows) const {
    if (windows.size() == op_.window.size())
      return convolve(g_, weights, windows, op_.groups);
    const Window &along = op_.window[windows.size()];
    const int64_t axis = std::ssize(windows) + 1;
    const int64_t count = ceilDiv(input_[axis], along.stride);
    Shape shape = input_;
    for (int64_t i = 1; i <= axis; ++i)
      shape[i] = ceilDiv(shape[i], op_.window[i - 1].stride);
    std::vector<Value> phases;
    windows.emplace_back();
    for (int64_t shifted = along.padLow; shifted < along.padLow + along.stride; ++shifted) {
      const int64_t first = shifted % along.stride;
      if (first >= along.size) {
        phases.push_back(filled(*g_.function, g_.dtype(), shape, 0));
        continue;
      }
      Window &back = windows.back() = {.size = ceilDiv(along.size - first, along.stride),
                                       .dilation = along.dilation};
      back.padLow = back.span() - 1 - (shifted / along.stride);
      back.padHigh = count - 1 + back.span() - back.padLow - g_.shape()[axis];
      phases.push_back(interleave(sliceAxis(weights, axis, first + ((back.size - 1) * along.stride),
                                            back.size, -along.stride),
                                  windows));
    }
    if (phases.size() == 1)
      return phases[0];
    shape[axis] *= along.stride;
    return sliceAxis(reshape(stack(phases, axis + 1), shape), axis, 0, input_[axis]);
  }

  const Convolve &op_;
  const Shape &input_;
  Value g_;
};

} // namespace

void differentiate(const Contract & /*op*/, const Backward &node) {
  const Value b = node.in(1);
  const auto asMatrices = [&](Value x) {
    const int64_t first = b.rank() - 2;
    const int64_t last = x.rank() - 1;
    return reshape(x, spliced(x.shape(), first, last, {sizeOfAxes(x.shape(), first, last)}));
  };
  const Value g = asMatrices(node.cotangent());
  node.give(0, reshape(matmul(g, moveAxis(b, -1, -2)), node.in(0).shape()));
  const Value a = asMatrices(node.in(0));
  // A matrix that is stored transposed gets its gradient from the product in that layout.
  const bool isTransposed =
      b.rank() == 2 && std::holds_alternative<Transpose>(node.function().node(b.id).op);
  node.give(1, isTransposed ? moveAxis(matmul(moveAxis(g, -1, -2), a), -1, -2)
                            : matmul(moveAxis(a, -1, -2), g));
}

void differentiate(const PackedContract &op, const Backward &node) {
  const Value x = alias(node.in(0));
  const Value scales = alias(node.in(2));
  const Value product = decompose(op, {x, node.in(1), scales, node.in(3)});
  const std::vector<Value> gradients = pullBack({{product, node.cotangent()}}, {x, scales});
  node.give(0, gradients[0]);
  node.give(2, gradients[1]);
}

// Each matrix's gradient is a product over all the rows, with those of the other matrices hidden.
// That is E times the work, but a product for each index would take B matrices of memory.
void differentiate(const GatherContract & /*op*/, const Backward &node) {
  const Value matrices = node.in(1);
  const Value indices = node.in(2);
  node.give(0, gatherMatmul(node.cotangent(), moveAxis(matrices, 1, 2), indices));
  const int64_t count = matrices.shape()[0];
  const Value isChosen =
      equal(iota(node.function(), indices.dtype(), {count, 1, 1, 1}, 0), alongAxis(indices, 1, 4));
  const auto ownRows = [&](Value x) {
    return reshape(where(isChosen, x, 0), {count, sizeOfAxes(x.shape(), 0, 2), x.shape()[2]});
  };
  node.give(1, matmul(moveAxis(ownRows(node.in(0)), 1, 2), ownRows(node.cotangent())));
}

void differentiate(const Convolve &op, const Backward &node) {
  const Shape &shape = node.in(0).shape();
  const Value g = node.cotangent();
  if (const InputGradient phases(op, shape, g); node.wants(0))
    node.give(0, phases.applies() ? phases.of(node.in(1))
                                  : convolveBack(g, node.in(1), op.window, op.groups,
                                                 {shape.begin() + 1, shape.end() - 1}));
  if (node.wants(1) && node.in(0).type().size() > 0)
    node.give(1, gradientOf(op, {node.in(0), g}));
}

// One product for each group, which sums over the batch and the image.
Value decomposeGradient(const Convolve &forward, const std::vector<Value> &operands) {
  const Value patches = patchesOf(operands[0], forward.window, 0);
  const int64_t rows = sizeOfAxes(patches.shape(), 0, 2);
  const int64_t taps = patches.shape()[2];
  const int64_t groups = forward.groups;
  const int64_t channels = operands[0].shape().back() / groups;
  Shape shape{operands[1].shape().back(), channels};
  const Value grouped = transpose(reshape(patches, {rows, taps, groups, channels}), {2, 0, 1, 3});
  const Value features = reshape(operands[1], {rows, groups, shape[0] / groups});
  for (const Window &along : forward.window)
    shape.insert(shape.end() - 1, along.size);
  return reshape(
      matmul(transpose(features, {1, 2, 0}), reshape(grouped, {groups, rows, taps * channels})),
      shape);
}

void differentiate(const Pool &op, const Backward &node) {
  const Value x = op.combine == Combine::Max ? node.in(0) : zerosLike(node.in(0));
  node.give(0, gradientOf(op, {x, node.cotangent()}));
}

Value decomposeGradient(const Pool &forward, const std::vector<Value> &operands) {
  if (const std::optional<Value> gradient = unpoolByTaps(forward, operands[0], operands[1]))
    return *gradient;
  const Value x = alias(widen(operands[0]));
  const Value patches =
      patchesOf(x, forward.window, forward.combine == Combine::Max ? -infinity : 0);
  const Shape &shape = patches.shape();
  Value g = broadcast(reshape(widen(operands[1]), {shape[0], shape[1], 1, shape[3]}), shape);
  if (forward.combine == Combine::Max)
    g = where(equal(argReduce(Combine::Max, patches, 2), positions(patches, 2)), g, 0);
  return convert(pullBack({{patches, g}}, {x})[0], operands[0].dtype());
}

} // namespace quadrel::ir
