// Ops that move elements to or from places that data decides.
#include "lib/ir/Checks.hpp"
#include "lib/ir/Ops.hpp"

namespace quadrel::ir {
namespace {

Value asIndices(std::string_view op, Value indices) {
  checkType(op, indices.dtype(), TypeClass::Integer);
  if (indices.dtype() == DType::I32)
    return indices;
  return convert(indices, sizeOf(indices.dtype()) < 4 ? DType::I32 : DType::I64);
}

/// Indices of `data`'s rank that count up along `axis` from `start`.
Value countFrom(std::string_view op, Value data, Value start, int64_t axis, int64_t count) {
  if (start.type().size() != 1)
    fail("{}: expected a scalar start, found {}", op, toString(start.type()));
  start = reshape(asIndices(op, start), {});
  const Shape shape = withExtent(Shape(data.rank(), 1), axis, count);
  return iota(*data.function, start.dtype(), shape, axis) + start;
}

} // namespace

Value gather(Value data, Value indices, int64_t axis) {
  axis = checkAxis("gather", axis, data.rank());
  if (indices.rank() != data.rank())
    fail("gather: expected data and indices of one rank, found {} and {}", toString(data.shape()),
         toString(indices.shape()));
  Shape shape = checkBroadcast("gather", withExtent(data.shape(), axis, 1), indices.shape());
  data = broadcast(data, withExtent(shape, axis, data.shape()[axis]));
  indices = broadcast(asIndices("gather", indices), shape);
  return emit(Gather{axis}, {data, indices}, {data.dtype(), std::move(shape)});
}

Value take(Value data, Value indices, int64_t axis) {
  axis = checkAxis("take", axis, data.rank());
  Shape shape = data.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  const Shape line = withExtent(Shape(data.rank(), 1), axis, indices.type().size());
  return reshape(gather(data, reshape(indices, line), axis), shape);
}

Value gatherMatmul(Value x, Value matrices, Value indices) {
  constexpr std::string_view op = "gather_matmul";
  checkSameType(op, x, matrices);
  checkType(op, x.dtype(), TypeClass::Number);
  if (x.rank() != 3 || matrices.rank() != 3 || x.shape()[2] != matrices.shape()[1] ||
      indices.shape() != Shape{x.shape()[0]})
    fail("{}: expected [B, M, K], [E, K, N] and [B], found {}, {} and {}", op, toString(x.shape()),
         toString(matrices.shape()), toString(indices.shape()));
  if (x.type().size() == 0 || matrices.type().size() == 0)
    return matmul(x, take(matrices, indices, 0));
  return emit(GatherContract{}, {x, matrices, asIndices(op, indices)},
              {x.dtype(), withExtent(x.shape(), 2, matrices.shape()[2])});
}

Value scatter(Value data, Value indices, Value updates, int64_t axis, Combine combine) {
  axis = checkAxis("scatter", axis, data.rank());
  if (combine == Combine::Mean || isComposite(combine))
    fail("scatter: it cannot combine by {}", toString(combine));
  if (combine != Combine::Replace)
    checkType("scatter", data.dtype(), typeClassOf(combine));
  checkSameType("scatter", data, updates);
  checkSameOffAxis("scatter", data, updates, axis);
  indices = broadcast(asIndices("scatter", indices), updates.shape());
  if (updates.type().size() == 0 || data.type().size() == 0)
    return data;
  return emit(Scatter{axis, combine}, {data, indices, updates}, data.type());
}

Value dynamicSlice(Value data, Value start, int64_t axis, int64_t count) {
  axis = checkAxis("dynamic_slice", axis, data.rank());
  return gather(data, countFrom("dynamic_slice", data, start, axis, count), axis);
}

Value dynamicUpdate(Value data, Value update, Value start, int64_t axis) {
  axis = checkAxis("dynamic_update", axis, data.rank());
  checkSameOffAxis("dynamic_update", data, update, axis);
  const Value indices = countFrom("dynamic_update", data, start, axis, update.shape()[axis]);
  return scatter(data, indices, update, axis, Combine::Replace);
}

} // namespace quadrel::ir
