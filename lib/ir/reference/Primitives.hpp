// What each primitive computes. Floats are computed in double, and rounded once.
#pragma once

#include "lib/ir/Primitives.hpp"
#include "lib/ir/reference/ArrayView.hpp"

namespace quadrel::ir::reference {

using Views = std::vector<ArrayView>;

ArrayView compute(const Constant &op, const Views &operands, const TensorType &result);
ArrayView compute(const Iota &op, const Views &operands, const TensorType &result);
ArrayView compute(const Reshape &op, const Views &operands, const TensorType &result);
ArrayView compute(const Transpose &op, const Views &operands, const TensorType &result);
ArrayView compute(const Broadcast &op, const Views &operands, const TensorType &result);
ArrayView compute(const Slice &op, const Views &operands, const TensorType &result);
ArrayView compute(const Pad &op, const Views &operands, const TensorType &result);
ArrayView compute(const Concat &op, const Views &operands, const TensorType &result);
ArrayView compute(const Gather &op, const Views &operands, const TensorType &result);

ArrayView compute(const Map &op, const Views &operands, const TensorType &result);

ArrayView compute(const Scatter &op, const Views &operands, const TensorType &result);
ArrayView compute(const Reduce &op, const Views &operands, const TensorType &result);
ArrayView compute(const ArgReduce &op, const Views &operands, const TensorType &result);
ArrayView compute(const Scan &op, const Views &operands, const TensorType &result);
ArrayView compute(const Sort &op, const Views &operands, const TensorType &result);

ArrayView compute(const Contract &op, const Views &operands, const TensorType &result);
ArrayView compute(const Convolve &op, const Views &operands, const TensorType &result);
ArrayView compute(const Pool &op, const Views &operands, const TensorType &result);

} // namespace quadrel::ir::reference
