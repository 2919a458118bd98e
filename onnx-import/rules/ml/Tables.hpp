// The tables that the operators of ai.onnx.ml keep in their attributes, and exact ways to use them.
#pragma once

#include "onnx-import/rules/Rules.hpp"

namespace quadrel::importer {

/// [sample, feature]. A vector is one sample.
Value samplesOf(Value x);

/// A constant that an attribute holds as a tensor, on the host.
Array tensorAttribute(Operation &op, std::string_view name);
/// Throws unless the attribute `name` has `expected` values.
void expectCount(std::string_view name, size_t found, size_t expected);
/// A list of floats with exactly the elements of `shape`.
Value realAttribute(Operation &op, std::string_view name, DType type, const Shape &shape);

/// Integers that order as the f32 or f64 values do: i32 or i64, with both zeros at 0 and every NaN
/// at the highest integer. Thresholds are compared in this form, which no lower precision rounds.
Value orderedKeys(Value x);
/// The key of one value of that type.
int64_t orderedKey(double value, DType type);

/// ir::gather from a table whose floats no lower precision rounds.
Value gatherExactly(Value table, Value indices, int64_t axis);

/// Refuses a model that has a list of strings in any of these attributes.
void refuseStrings(Operation &op, std::initializer_list<std::string_view> names);

} // namespace quadrel::importer
