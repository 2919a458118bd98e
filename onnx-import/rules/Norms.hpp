#pragma once

#include "lib/ir/Math.hpp"
#include "onnx-import/Syntax.hpp"

namespace quadrel::importer {

/// The norm of the axes from `firstAxis` on, times `scale`, plus `bias`, in the type of `scale`.
inline Value scaledNorm(Value x, int64_t firstAxis, ir::Norm options, Value scale,
                        const std::optional<Value> &bias) {
  return plus(ir::convert(ir::norm(x, firstAxis, options), scale.dtype()) * scale, bias);
}

/// The norm of each of `groups` runs of channels, which are axis 1.
Value groupNorm(Value x, int64_t groups, double epsilon);

/// `x` divided by its 1-norm or 2-norm along `axis`, unless that is 0.
Value unitLength(Value x, int64_t axis, int64_t p);

Value logSoftmax(Value x, int64_t axis);

/// The softmax family works along `axis`, or before opset 13, over all the axes from it on.
Value alongRows(Value (*normalise)(Value, int64_t), Value x, int64_t axis, int64_t opset);

} // namespace quadrel::importer
