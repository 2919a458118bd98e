#include "lib/ir/reference/ArrayView.hpp"

#include "lib/support/Strided.hpp"

namespace quadrel::ir::reference {

ArrayView::ArrayView(Array array)
    : base(std::move(array)), shape(base.shape()), strides(rowMajorStrides(shape)) {}

Array ArrayView::dense() const {
  const Shape rowMajor = rowMajorStrides(shape);
  // A part of the base is copied, so that it does not keep the whole alive.
  bool whole = offset == 0 && elementCount(shape) == base.size();
  for (size_t axis = 0; axis < shape.size(); ++axis)
    whole = whole && (shape[axis] == 1 || strides[axis] == rowMajor[axis]);
  if (whole)
    return base.viewAs(dtype(), shape);
  Array array(dtype(), shape);
  copyStrided(shape, sizeOf(dtype()), at(0), strides, array.data(), rowMajor);
  return array;
}

} // namespace quadrel::ir::reference
