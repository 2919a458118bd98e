// What convolutions and pools share.
#pragma once

#include "onnx-import/rules/Operation.hpp"

namespace quadrel::importer {

using Windows = std::vector<ir::Window>;

inline Value channelsLast(Value x) { return ir::moveAxis(x, 1, -1); }
inline Value channelsFirst(Value x) { return ir::moveAxis(x, -1, 1); }
/// The axes after the batch and the channels.
inline Shape spatialShape(Value x) { return {x.shape().begin() + 2, x.shape().end()}; }

/// From the attributes strides, dilations and pads.
Windows readWindows(Operation &op, const Shape &kernel);
/// Likewise, with auto_pad applied for an input of these spatial sizes.
Windows readWindows(Operation &op, const Shape &kernel, const Shape &input);

/// Conv, with its attributes, of channels-first operands. The result is channels last.
Value convolution(Operation &op, Value x, Value weights);
/// AveragePool, with its attributes. `x` and the result are channels first.
Value averagePool(Operation &op, Value x);

} // namespace quadrel::importer
