#include "lib/ir/Checks.hpp"

#include <algorithm>
#include <array>

namespace quadrel::ir {

bool admits(TypeClass typeClass, DType type) {
  switch (typeClass) {
  case TypeClass::Computable:
    return !isStorageOnly(type);
  case TypeClass::Number:
    return isInteger(type) || isFloat(type);
  case TypeClass::Float:
    return isFloat(type);
  case TypeClass::Integer:
    return isInteger(type);
  case TypeClass::IntegerOrBool:
    return isInteger(type) || type == DType::Bool;
  case TypeClass::Bool:
    return type == DType::Bool;
  }
  return false;
}

TypeClass typeClassOf(Pointwise kind) {
  using enum Pointwise;
  if ((kind >= Floor && kind <= GeluTanh) || kind == Pow)
    return TypeClass::Float;
  if (kind <= Relu || (kind >= Add && kind <= Rem))
    return TypeClass::Number;
  if (kind == Not || (kind >= And && kind <= Xor))
    return TypeClass::IntegerOrBool;
  return kind == Shl || kind == Shr ? TypeClass::Integer : TypeClass::Computable;
}

TypeClass typeClassOf(Combine combine) {
  if (combine == Combine::Sum || combine == Combine::Product)
    return TypeClass::Number;
  return combine == Combine::Mean || isComposite(combine) ? TypeClass::Float
                                                          : TypeClass::Computable;
}

void checkType(std::string_view op, DType type, TypeClass expected) {
  static constexpr std::array names{"numbers or bools", "numbers",           "floats",
                                    "integers",         "integers or bools", "bools"};
  if (isStorageOnly(type))
    fail<Unsupported>("{}: {} is a storage type, which cannot be computed on", op, toString(type));
  if (!admits(expected, type))
    fail("{}: expected {}, found {}", op, names[static_cast<size_t>(expected)], toString(type));
}

void checkSameType(std::string_view op, Value a, Value b) {
  if (a.dtype() != b.dtype())
    fail("{}: expected one element type, found {} and {}", op, toString(a.type()),
         toString(b.type()));
}

void checkShape(std::string_view op, const Shape &shape) {
  // An empty axis counts as 1, because the strides of an empty tensor must not overflow either.
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0)
      fail("{}: the shape {} has a negative extent", op, toString(shape));
    if (__builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count) || count > maxElements)
      fail("{}: the shape {} is too large: the limit is 2^48 elements", op, toString(shape));
  }
}

void checkSameOffAxis(std::string_view op, Value a, Value b, int64_t axis) {
  if (a.rank() != b.rank() || withExtent(a.shape(), axis, 0) != withExtent(b.shape(), axis, 0))
    fail("{}: expected shapes that differ on axis {} alone, found {} and {}", op, axis,
         toString(a.shape()), toString(b.shape()));
}

void checkOnePerAxis(std::string_view op, Value x, const Axes &list, std::string_view what) {
  if (std::ssize(list) != x.rank())
    fail("{}: expected {} {} for {}, found {}", op, x.rank(), what, toString(x.type()),
         list.size());
}

void checkWindow(std::string_view op, Value x, const std::vector<Window> &window) {
  if (window.empty() || x.rank() != std::ssize(window) + 2)
    fail("{}: expected a batch axis, spatial axes and channels for a window of {} axes, found {}",
         op, window.size(), toString(x.shape()));
  constexpr int64_t limit = int64_t{1} << 31;
  for (const Window &axis : window)
    if (std::min({axis.size, axis.stride, axis.dilation}) < 1 ||
        std::max({axis.size, axis.stride, axis.dilation, axis.padLow, axis.padHigh}) > limit ||
        std::min(axis.padLow, axis.padHigh) < -limit)
      fail("{}: a window cannot have size {}, stride {}, dilation {} and padding {} and {}", op,
           axis.size, axis.stride, axis.dilation, axis.padLow, axis.padHigh);
}

void checkOwner(std::string_view op, const Function &function, const std::vector<Value> &values) {
  for (const Value &value : values)
    if (value.function != &function)
      fail("{}: a value belongs to another function", op);
}

int64_t checkAxis(std::string_view op, int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank)
    fail("{}: a tensor of rank {} has no axis {}", op, rank, axis);
  return axis < 0 ? axis + rank : axis;
}

Shape checkBroadcast(std::string_view op, const Shape &a, const Shape &b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape &shorter = a.size() >= b.size() ? b : a;
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t &extent = result[result.size() - shorter.size() + axis];
    if (extent == 1)
      extent = shorter[axis];
    else if (shorter[axis] != 1 && shorter[axis] != extent)
      fail("{}: the shapes {} and {} do not broadcast", op, toString(a), toString(b));
  }
  return result;
}

Value emit(Op op, const std::vector<Value> &operands, TensorType result) {
  Function &function = *operands.front().function;
  checkOwner(nameOf(op), function, operands);
  checkShape(nameOf(op), result.shape);
  return function.append(std::move(op), operands, {std::move(result)});
}

} // namespace quadrel::ir
