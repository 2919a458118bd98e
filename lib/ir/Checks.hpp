// What the builders share. Each check throws an InputError that starts with the name of the op.
#pragma once

#include "lib/ir/Function.hpp"
#include "lib/support/Fail.hpp"

namespace quadrel::ir {

/// No tensor has more elements, so that sizes in bytes and sums of extents cannot overflow.
inline constexpr int64_t maxElements = int64_t{1} << 48;
/// How deep the bodies of loops, branches and calls may nest, as the compilers recurse into them.
inline constexpr int64_t maxNesting = 64;

enum class TypeClass : std::uint8_t { Computable, Number, Float, Integer, IntegerOrBool, Bool };

/// Whether `type` is in the class. No class has a storage-only type.
bool admits(TypeClass typeClass, DType type);
/// What the value operands of `kind` may be.
TypeClass typeClassOf(Pointwise kind);
TypeClass typeClassOf(Combine combine);

void checkType(std::string_view op, DType type, TypeClass expected);
void checkSameType(std::string_view op, Value a, Value b);
void checkShape(std::string_view op, const Shape &shape);
/// The two have one rank, and the same extent on every axis but `axis`.
void checkSameOffAxis(std::string_view op, Value a, Value b, int64_t axis);
/// A list that should have one entry for each axis of `x`.
void checkOnePerAxis(std::string_view op, Value x, const Axes &list, std::string_view what);
/// `x` is an image with its channels last, and a spatial axis for each entry of `window`.
void checkWindow(std::string_view op, Value x, const std::vector<Window> &window);
void checkOwner(std::string_view op, const Function &function, const std::vector<Value> &values);
/// `axis` in [0, rank).
int64_t checkAxis(std::string_view op, int64_t axis, int64_t rank);
Shape checkBroadcast(std::string_view op, const Shape &a, const Shape &b);

/// Appends a node to its first operand's function, once its result is known to be of a sane size.
Value emit(Op op, const std::vector<Value> &operands, TensorType result);

inline Shape withExtent(Shape shape, int64_t axis, int64_t extent) {
  shape[axis] = extent;
  return shape;
}

} // namespace quadrel::ir
