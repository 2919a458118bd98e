#pragma once

#include "lib/support/Types.hpp"

namespace quadrel::ir::reference {

/// An array seen through strides, so that a transpose, a broadcast or a slice copies nothing.
struct ArrayView {
  Array base;
  Shape shape;
  Axes strides;
  int64_t offset = 0;

  /// Implicit, because every array is a view.
  ArrayView(Array array);

  DType dtype() const { return base.type(); }
  /// The address of the element `index` elements on from the first.
  const std::byte *at(int64_t index) const {
    return base.data() + ((offset + index) * sizeOf(dtype()));
  }
  /// The elements in row-major order. It shares the base's bytes if they already are.
  Array dense() const;
};

} // namespace quadrel::ir::reference
