// The gradients of composites. Each keeps nothing from the forward pass but its operands or its
// result, so attention works out its weights again.
#include "lib/ir/Decompose.hpp"
#include "lib/ir/gradients/Backward.hpp"
#include "lib/ir/gradients/Gradient.hpp"

namespace quadrel::ir {
namespace {

/// The cotangent of the scores, given that of their softmax `weights`.
Value throughSoftmax(Value weights, Value g) {
  weights = widen(weights);
  g = widen(g);
  return weights * (g - reduce(Combine::Sum, g * weights, {-1}));
}

} // namespace

void differentiate(const Softmax & /*op*/, const Backward &node) {
  node.give(0, throughSoftmax(node.out(), node.cotangent()));
}

void differentiate(const Norm &op, const Backward &node) {
  const auto mean = [](Value x) { return reduce(Combine::Mean, x, {-1}); };
  const auto centred = [&](Value x) { return op.centred ? x - mean(x) : x; };
  const Value x = centred(widen(node.in(0)));
  const Value g = widen(node.cotangent());
  const Value scale = unary(Pointwise::Rsqrt, mean(x * x) + op.epsilon);
  const Value y = x * scale;
  node.give(0, (centred(g) - (y * mean(g * y))) * scale);
}

// The softmax is taken with the weights that attention uses, whose hidden rows are 0 and not NaN.
void differentiate(const Attention &op, const Backward &node) {
  std::vector<Value> operands = node.operands();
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
  const std::vector<Value> late =
      pullBack({{steps.result, node.cotangent()}}, {steps.weights, inputs[2]});
  const Value scores = convert(throughSoftmax(steps.weights, late[0]), steps.scores.dtype());
  const std::vector<Value> early = pullBack({{steps.scores, scores}}, inputs);
  for (size_t i = 0; i < inputs.size(); ++i)
    node.give(i, i == 2 ? late[1] : early[i]);
}

} // namespace quadrel::ir
