// Tensors with open axes. Each keeps one promise: below its sizes it holds what the model's tensor
// would hold with exact sizes. Its padding may hold anything, NaN included, unless Dim says that it
// is zero. So whatever combines elements along an open axis must first fill the padding.
#pragma once

#include "onnx-import/TensorList.hpp"
#include "onnx-import/growth/Lengths.hpp"

namespace quadrel::importer {

/// One for each axis, open or not.
Dims dimsOf(const Tensor &x);
/// `x`, with these sizes in place of any that it had.
Tensor withDims(Tensor x, Dims dims);
/// The same sizes, with nothing known of the padding.
Dims withAnyPadding(Dims dims);
Shape extentsOf(Lengths &lengths, const Dims &dims);
/// As NumPy broadcasts, at every length. Nothing is known of the padding.
Dims broadcastDims(Lengths &lengths, const Dims &a, const Dims &b);
/// Refuses sizes that are not equal at every length.
void requireEqual(Lengths &lengths, Affine a, Affine b);

/// A size of 1 or more, as an i32 scalar at run time. The compiler finds an attention's lengths by
/// this form.
Value lengthValue(Lengths &lengths, Affine size);
/// False in the padding of one open axis, and shaped to broadcast against `x`.
Value insideAxis(Lengths &lengths, const Tensor &x, int64_t axis);
/// Likewise for all its open axes, of which there must be one.
Value inside(Lengths &lengths, const Tensor &x);
/// `x`, with `fill` past the size of `axis`. It adds nothing if that is known to be so.
Tensor fillPadding(Lengths &lengths, const Tensor &x, int64_t axis, double fill = 0);

/// Along an open axis, the later pieces are scattered into the first, which can be done in place.
Tensor concatenate(Lengths &lengths, const std::vector<Tensor> &pieces, int64_t axis);
/// The elements from `start` up to `end` on an axis. Those two must lie in order within its size.
Tensor sliceBetween(Lengths &lengths, const Tensor &x, int64_t axis, Affine start, Affine end);

} // namespace quadrel::importer
