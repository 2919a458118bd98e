// Small questions about how a value is defined. Each gives null, or none, for no.
#pragma once

#include "compiler/graph/dialect/Dialect.hpp"

namespace quadrel::compiler::graph {

std::optional<Scalar> literalOf(Value value);
/// A float literal.
std::optional<double> realOf(Value value);
MapOp mapOf(Value value, Kind kind);
/// Whether the op is a map of one of these kinds.
bool isKind(Operation *op, std::initializer_list<Kind> kinds);
bool isComparison(Kind kind);
inline bool isF32(Value value) { return dtypeOf(value) == DType::F32; }

Value skipReshapes(Value value);
Value skipBroadcast(Value value);
/// Moves `value` up to the first value that is not a view, and returns the views in the order in
/// which they apply.
SmallVector<Operation *> peelViews(Value &value);
/// The f16 or bf16 value that this f32 one was converted from, perhaps in another shape.
Value widenedFrom(Value value);

/// The op that alone uses `value`, once and in its block, perhaps after reshapes.
mlir::OpOperand *soleUse(Value value);

/// `value` times a literal, however that is spelled.
struct Scaled {
  Value value;
  double factor = 1;
};
std::optional<Scaled> scaledOf(Value value);

/// The fill of an attention that hides keys with this number of the type `type`.
inline double asFill(double number, DType type) {
  return type == DType::F16 && number == ir::Attention::leastF16 ? ir::Attention::absorbing
                                                                 : number;
}

/// Whether a literal of `type` is what a model's author would get by writing `exact`.
bool isRoundingOf(double literal, double exact, DType type);
double largestFinite(DType floatType);

} // namespace quadrel::compiler::graph
