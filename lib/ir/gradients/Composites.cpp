// The gradients of composites. Each keeps nothing from the forward pass but its operands or its
// result, so attention works out its weights again, and a norm its statistics.
#include "lib/ir/Decompose.hpp"
#include "lib/ir/gradients/Backward.hpp"
#include "lib/ir/gradients/Gradient.hpp"
#include "lib/ir/gradients/GradientOps.hpp"

#include <algorithm>

namespace quadrel::ir {
namespace {

/// The cotangent of the scores, given that of their softmax `weights`.
Value throughSoftmax(Value weights, Value g) {
  weights = widen(weights);
  g = widen(g);
  return weights * (g - reduce(Combine::Sum, g * weights, {-1}));
}

/// The gradients of q, k, v and any bias, as products. The softmax is taken with the weights that
/// attention uses, whose hidden rows are 0 and not NaN.
std::vector<Value> throughAttention(const Attention &op, std::vector<Value> operands, Value g) {
  std::vector<Value> inputs(op.hasBias(operands.size()) ? 4 : 3);
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = operands[i] = alias(operands[i]);
  // Keys past a sample's length may hold NaN, which a cotangent of 0 would not cancel.
  if (op.hasLengths) {
    const Value keys = operands[1];
    const Value counts = convert(keyCounts(operands.back(), keys.shape()[1]), DType::I64);
    operands[1] = where(less(positions(keys, 1), counts), keys, 0);
  }
  const AttentionSteps steps = decomposeAttention(op, operands);
  const std::vector<Value> late = pullBack({{steps.result, g}}, {steps.weights, inputs[2]});
  const Value scores = convert(throughSoftmax(steps.weights, late[0]), steps.scores.dtype());
  std::vector<Value> gradients = pullBack({{steps.scores, scores}}, inputs);
  gradients[2] = late[1];
  return gradients;
}

} // namespace

void differentiate(const Softmax & /*op*/, const Backward &node) {
  node.give(0, throughSoftmax(node.out(), node.cotangent()));
}

void differentiate(const Norm &op, const Backward &node) {
  node.give(0, gradientOf(op, {node.in(0), node.cotangent()}));
}

Value decomposeGradient(const Norm &forward, const std::vector<Value> &operands) {
  const auto mean = [](Value x) { return reduce(Combine::Mean, x, {-1}); };
  const auto centred = [&](Value x) { return forward.centred ? x - mean(x) : x; };
  const Value x = centred(widen(operands[0]));
  const Value g = widen(operands[1]);
  const Value scale = unary(Pointwise::Rsqrt, mean(x * x) + forward.epsilon);
  const Value y = x * scale;
  return convert((centred(g) - (y * mean(g * y))) * scale, operands[0].dtype());
}

void differentiate(const Attention &op, const Backward &node) {
  std::vector<Value> operands = node.operands();
  if (op.hasLengths || (op.hasBias(operands.size()) && node.wants(3)) ||
      std::ranges::any_of(operands, [](Value x) { return x.type().size() == 0; })) {
    const std::vector<Value> gradients = throughAttention(op, operands, node.cotangent());
    for (size_t i = 0; i < gradients.size(); ++i)
      node.give(i, gradients[i]);
    return;
  }
  operands.insert(operands.end(), {node.out(), node.cotangent()});
  const Value all = gradientOf(op, operands);
  for (int64_t i = 0, start = 0; i < 3; ++i) {
    const int64_t count = operands[i].type().size() / sizeOfAxes(all.shape(), 0, 2);
    node.give(i, reshape(sliceAxis(all, 2, start, count), operands[i].shape()));
    start += count;
  }
}

Value decomposeGradient(const Attention &forward, const std::vector<Value> &operands) {
  std::vector<Value> gradients =
      throughAttention(forward, {operands.begin(), operands.end() - 2}, operands.back());
  gradients.resize(3);
  const Shape shape =
      attentionGradientShape(operands[0].shape(), operands[1].shape(), operands[2].shape());
  for (Value &gradient : gradients)
    gradient =
        reshape(gradient, {shape[0], shape[1], gradient.type().size() / (shape[0] * shape[1])});
  return concat(gradients, 2);
}

void differentiateComposite(const Backward &node) {
  std::vector<Value> operands = node.operands();
  std::vector<Value> inputs;
  for (size_t i = 0; i < operands.size(); ++i)
    if (node.wants(i))
      inputs.push_back(operands[i] = alias(operands[i]));
  const std::vector<Value> gradients =
      pullBack({{decompose(node.node().op, operands), node.cotangent()}}, inputs);
  for (size_t i = 0, next = 0; i < operands.size(); ++i)
    if (node.wants(i))
      node.give(i, gradients[next++]);
}

} // namespace quadrel::ir
