// Ops that combine or order the elements along axes.
#include "lib/ir/Checks.hpp"
#include "lib/ir/Decompose.hpp"
#include "lib/ir/Ops.hpp"

#include <algorithm>

namespace quadrel::ir {

Value reduce(Combine combine, Value x, Axes axes) {
  if (combine == Combine::Replace)
    fail("reduce: it cannot combine by replace");
  checkType("reduce", x.dtype(), typeClassOf(combine));
  Shape shape = x.shape();
  for (int64_t &axis : axes) {
    axis = checkAxis("reduce", axis, x.rank());
    shape[axis] = 1;
  }
  std::ranges::sort(axes);
  if (const auto repeated = std::ranges::adjacent_find(axes); repeated != axes.end())
    fail("reduce: axis {} is given twice", *repeated);
  if (isComposite(combine) && (shape == x.shape() || x.type().size() == 0))
    return decompose(Reduce{combine, std::move(axes)}, {x});
  return shape == x.shape() ? x : emit(Reduce{combine, std::move(axes)}, {x}, {x.dtype(), shape});
}

Value argReduce(Combine combine, Value x, int64_t axis, bool last) {
  if (combine != Combine::Min && combine != Combine::Max)
    fail("arg_reduce: expected min or max, found {}", toString(combine));
  checkType("arg_reduce", x.dtype(), TypeClass::Computable);
  axis = checkAxis("arg_reduce", axis, x.rank());
  const TensorType result{DType::I64, withExtent(x.shape(), axis, 1)};
  if (x.shape()[axis] == 0 && result.size() > 0)
    fail("arg_reduce: axis {} of {} has no element to choose", axis, toString(x.shape()));
  return emit(ArgReduce{combine, axis, last}, {x}, result);
}

Value scan(Combine combine, Value x, int64_t axis) {
  if (combine == Combine::Mean || combine >= Combine::Replace)
    fail("scan: it cannot combine by {}", toString(combine));
  checkType("scan", x.dtype(), typeClassOf(combine));
  axis = checkAxis("scan", axis, x.rank());
  return x.shape()[axis] <= 1 ? x : emit(Scan{combine, axis}, {x}, x.type());
}

Value sortIndices(Value x, int64_t axis, bool descending) {
  checkType("sort", x.dtype(), TypeClass::Computable);
  return emit(Sort{checkAxis("sort", axis, x.rank()), descending}, {x}, {DType::I64, x.shape()});
}

} // namespace quadrel::ir
