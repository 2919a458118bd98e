#include "lib/ir/gradients/GradientOps.hpp"

#include "lib/ir/Checks.hpp"
#include "lib/ir/Math.hpp"
#include "lib/ir/Rebuild.hpp"

namespace quadrel::ir {
namespace {

/// Throws unless `forward` takes operands of these types, as they are, to a result like `g`.
void checkForward(const Op &forward, const std::vector<TensorType> &types, Value g) {
  checkType("gradient", g.dtype(), TypeClass::Float);
  Function trial;
  std::vector<Value> operands;
  operands.reserve(types.size());
  for (const TensorType &type : types)
    operands.push_back(trial.addParameter(type));
  const Node &node = trial.node(rebuild(trial, forward, operands, {g.type()})[0].id);
  if (node.operands != trial.parameters() || g.type().size() == 0 ||
      std::ranges::count(types, 0, &TensorType::size) > 0)
    fail("the gradient of {}: an operand is empty, or must first be broadcast or cropped",
         nameOf(forward));
}

void checkPair(const Op &forward, const std::vector<Value> &operands) {
  if (operands.size() != 2 || operands[0].rank() == 0 || operands[1].rank() == 0)
    fail("the gradient of {}: expected a tensor and a cotangent", nameOf(forward));
}

template <typename Forward>
Value gradientOfInput(const Forward &forward, const std::vector<Value> &operands) {
  checkPair(forward, operands);
  checkForward(forward, {operands[0].type()}, operands[1]);
  return emit(GradientOf<Forward>{forward}, operands, operands[0].type());
}

} // namespace

Value gradientOf(const Convolve &forward, const std::vector<Value> &operands) {
  checkPair(forward, operands);
  TensorType weights{operands[1].dtype(), {operands[1].shape().back()}};
  for (const Window &along : forward.window)
    weights.shape.push_back(along.size);
  weights.shape.push_back(operands[0].shape().back() / std::max<int64_t>(forward.groups, 1));
  checkShape("weight_gradient", weights.shape);
  checkForward(forward, {operands[0].type(), weights}, operands[1]);
  return emit(WeightGradient{forward}, operands, weights);
}

Value gradientOf(const Pool &forward, const std::vector<Value> &operands) {
  return gradientOfInput(forward, operands);
}

Value gradientOf(const Norm &forward, const std::vector<Value> &operands) {
  return gradientOfInput(forward, operands);
}

Value gradientOf(const Attention &forward, const std::vector<Value> &operands) {
  if (operands.size() < 5 || forward.hasLengths ||
      operands.end()[-2].type() != operands.back().type())
    fail("attention_gradient: expected the operands of an attention with no lengths, its result "
         "and a cotangent");
  std::vector<TensorType> types;
  for (size_t i = 0; i + 2 < operands.size(); ++i)
    types.push_back(operands[i].type());
  checkForward(forward, types, operands.back());
  return emit(
      AttentionGradient{forward}, operands,
      {types[0].dtype, attentionGradientShape(types[0].shape, types[1].shape, types[2].shape)});
}

Shape attentionGradientShape(const Shape &q, const Shape &k, const Shape &v) {
  const int64_t rows = q[1] == k[1] ? q[1] : 1;
  return {q[0], rows, (elementCount(q) + elementCount(k) + elementCount(v)) / q[0] / rows};
}

} // namespace quadrel::ir
