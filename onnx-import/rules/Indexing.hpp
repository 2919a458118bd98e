// Selection of elements, shared by several families.
#pragma once

#include "onnx-import/Builder.hpp"

namespace quadrel::importer {

/// The elements, if they are constants that the host can work out in little memory.
std::optional<Axes> indicesOnHost(Builder &builder, Value indices);

/// Indices into an axis of `rows`, with the negative ones wrapped. One that is out of range is an
/// error: at import if it is a constant, before the run if it is an input, and else after the run.
Value checkedIndices(Builder &builder, Value indices, int64_t rows);

/// ir::take with checkedIndices(), or a slice where constant indices allow it.
Value lookUp(Builder &builder, Value table, Value indices, int64_t axis);

/// Consecutive slices of these sizes, which must cover the axis.
std::vector<Value> splitAxis(Value x, int64_t axis, const Axes &sizes);
/// `count` slices of one size.
std::vector<Value> splitEvenly(Value x, int64_t axis, int64_t count);

} // namespace quadrel::importer
