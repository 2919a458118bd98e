// Ops that a device may run whole, or as their decomposition.
#include "lib/ir/Checks.hpp"
#include "lib/ir/Ops.hpp"

namespace quadrel::ir {

Value softmax(Value x, int64_t axis) {
  checkType("softmax", x.dtype(), TypeClass::Float);
  axis = checkAxis("softmax", axis, x.rank());
  const Value rows = moveAxis(x, axis, -1);
  return moveAxis(emit(Softmax{}, {rows}, rows.type()), -1, axis);
}

Value norm(Value x, int64_t firstAxis, Norm options) {
  checkType("norm", x.dtype(), TypeClass::Float);
  const auto first = x.shape().begin() + checkAxis("norm", firstAxis, x.rank());
  Shape shape(x.shape().begin(), first);
  shape.push_back(elementCount({first, x.shape().end()}));
  const Value rows = reshape(x, shape);
  return reshape(emit(options, {rows}, rows.type()), x.shape());
}

Value attention(Value q, Value k, Value v, std::optional<Value> bias, Attention options,
                std::optional<Value> mask, std::optional<Value> lengths) {
  checkType("attention", q.dtype(), TypeClass::Float);
  checkSameType("attention", q, k);
  checkSameType("attention", q, v);
  const Shape &queries = q.shape();
  const Shape &keys = k.shape();
  if (q.rank() != 4 || k.rank() != 4 || keys[0] != queries[0] || keys[3] != queries[3] ||
      keys[2] == 0 || queries[2] % keys[2] != 0)
    fail("attention: expected queries BxSxHxD and keys BxTxGxD where G divides H, found {} and {}",
         toString(queries), toString(keys));
  checkSameOffAxis("attention", k, v, 3);
  const Shape scores{queries[0], queries[2], queries[1], keys[1]};
  checkShape("attention", scores);
  std::vector<Value> operands{q, k, v};
  if (bias) {
    if (bias->dtype() != accumulatorOf(q.dtype()))
      checkSameType("attention", q, *bias);
    operands.push_back(broadcast(*bias, scores));
  }
  if (mask) {
    if (mask->dtype() != DType::Bool)
      fail("attention: expected a mask of bool, found {}", toString(mask->dtype()));
    operands.push_back(broadcast(*mask, scores));
  }
  if (lengths) {
    if (lengths->dtype() != DType::I32)
      fail("attention: expected lengths of i32, found {}", toString(lengths->dtype()));
    operands.push_back(broadcast(*lengths, {queries[0]}));
  }
  options.masked = mask.has_value();
  options.hasLengths = lengths.has_value();
  return emit(options, operands, {q.dtype(), withExtent(queries, 3, v.shape()[3])});
}

} // namespace quadrel::ir
