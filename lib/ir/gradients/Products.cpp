// The gradients of matrix products and sliding windows.
#include "lib/ir/Decompose.hpp"
#include "lib/ir/gradients/Backward.hpp"
#include "lib/ir/gradients/Gradient.hpp"
#include "lib/ir/lowerings/TransposedConvolution.hpp"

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

/// One product for each group, which sums over the batch and the image.
Value weightGradient(const Convolve &op, Value x, Value g) {
  const Value patches = patchesOf(x, op.window, 0);
  const int64_t rows = sizeOfAxes(patches.shape(), 0, 2);
  const int64_t taps = patches.shape()[2];
  const int64_t channels = x.shape().back() / op.groups;
  const Value grouped =
      transpose(reshape(patches, {rows, taps, op.groups, channels}), {2, 0, 1, 3});
  const Value features = reshape(g, {rows, op.groups, g.shape().back() / op.groups});
  return matmul(transpose(features, {1, 2, 0}),
                reshape(grouped, {op.groups, rows, taps * channels}));
}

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
  node.give(1, matmul(moveAxis(asMatrices(node.in(0)), -1, -2), g));
}

void differentiate(const PackedContract &op, const Backward &node) {
  const Value x = alias(node.in(0));
  const Value scales = alias(node.in(2));
  const Value product = decompose(op, {x, node.in(1), scales, node.in(3)});
  const std::vector<Value> gradients = pullBack({{product, node.cotangent()}}, {x, scales});
  node.give(0, gradients[0]);
  node.give(2, gradients[1]);
}

void differentiate(const Convolve &op, const Backward &node) {
  const Shape &shape = node.in(0).shape();
  if (node.wants(0))
    node.give(0, convolveBack(node.cotangent(), node.in(1), op.window, op.groups,
                              {shape.begin() + 1, shape.end() - 1}));
  if (node.wants(1) && node.in(0).type().size() > 0)
    node.give(1, reshape(weightGradient(op, node.in(0), node.cotangent()), node.in(1).shape()));
}

void differentiate(const Pool &op, const Backward &node) {
  const Value x = alias(widen(node.in(0)));
  const Value patches = patchesOf(x, op.window, op.combine == Combine::Max ? -infinity : 0);
  const Shape &shape = patches.shape();
  Value g = broadcast(reshape(widen(node.cotangent()), {shape[0], shape[1], 1, shape[3]}), shape);
  if (op.combine == Combine::Max)
    g = where(equal(argReduce(Combine::Max, patches, 2), positions(patches, 2)), g, 0);
  node.give(0, pullBack({{patches, g}}, {x})[0]);
}

} // namespace quadrel::ir
