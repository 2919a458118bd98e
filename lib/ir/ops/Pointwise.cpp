// Element-by-element arithmetic.
#include "lib/ir/Checks.hpp"
#include "lib/ir/Ops.hpp"

namespace quadrel::ir {

Value map(Pointwise kind, std::vector<Value> operands) {
  const std::string_view name = toString(kind);
  if (kind == Pointwise::Convert || kind == Pointwise::Bitcast)
    fail("{}: it needs the type of its result", name);
  if (std::ssize(operands) != arity(kind))
    fail("{}: expected {} operands, found {}", name, arity(kind), operands.size());
  const bool selects = kind == Pointwise::Select;
  if (selects)
    checkType(name, operands[0].dtype(), TypeClass::Bool);
  checkSameType(name, operands[selects ? 1 : 0], operands.back());
  checkType(name, operands.back().dtype(), typeClassOf(kind));

  Shape shape;
  for (const Value &operand : operands)
    shape = checkBroadcast(name, shape, operand.shape());
  for (Value &operand : operands)
    operand = broadcast(operand, shape);
  const bool compares = kind >= Pointwise::Eq && kind <= Pointwise::Le;
  return emit(Map{kind}, operands, {compares ? DType::Bool : operands.back().dtype(), shape});
}

Value convert(Value x, DType type) {
  if (x.dtype() == type)
    return x;
  checkType("convert", x.dtype(), TypeClass::Computable);
  checkType("convert", type, TypeClass::Computable);
  return emit(Map{Pointwise::Convert}, {x}, {type, x.shape()});
}

Value bitcast(Value x, DType type) {
  if (x.dtype() == type)
    return x;
  if (sizeOf(x.dtype()) != sizeOf(type) || type == DType::Bool)
    fail("bitcast: cannot read {} as {}", toString(x.dtype()), toString(type));
  return emit(Map{Pointwise::Bitcast}, {x}, {type, x.shape()});
}

Value select(Value condition, Value ifTrue, Value ifFalse) {
  return map(Pointwise::Select, {condition, ifTrue, ifFalse});
}

Value operator-(Value x) { return map(Pointwise::Neg, {x}); }
Value operator+(Value a, Value b) { return map(Pointwise::Add, {a, b}); }
Value operator-(Value a, Value b) { return map(Pointwise::Sub, {a, b}); }
Value operator*(Value a, Value b) { return map(Pointwise::Mul, {a, b}); }
Value operator/(Value a, Value b) { return map(Pointwise::Div, {a, b}); }

} // namespace quadrel::ir
