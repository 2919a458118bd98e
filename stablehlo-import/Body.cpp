#include "stablehlo-import/Body.hpp"

#include "lib/support/Fail.hpp"
#include "lib/support/Overloaded.hpp"

namespace quadrel::stablehlo {

using namespace ir;

std::optional<Values> operandsOf(Value x, Pointwise kind) {
  const auto *map = std::get_if<Map>(&nodeOf(x).op);
  if (map == nullptr || map->kind != kind)
    return std::nullopt;
  Values operands;
  for (const ValueId operand : nodeOf(x).operands)
    operands.push_back({x.function, operand});
  return operands;
}

Value underViews(Value x) {
  while (isAnyOf<Reshape, Broadcast>(nodeOf(x).op))
    x.id = nodeOf(x).operands[0];
  return x;
}

std::optional<Scalar> splatOf(Value x) {
  const auto constantOf = [](Value source) -> std::optional<Scalar> {
    const auto *constant = std::get_if<Constant>(&nodeOf(source).op);
    if (constant == nullptr || source.type().size() != 1)
      return std::nullopt;
    return Scalar::at(constant->weight->array(), 0);
  };
  x = underViews(x);
  const std::optional<Values> converted = operandsOf(x, Pointwise::Convert);
  if (!converted)
    return constantOf(x);
  const std::optional<Scalar> source = constantOf(underViews(converted->front()));
  if (!source || source->type == DType::U64)
    return std::nullopt;
  return isFloat(source->type) ? Scalar::ofReal(x.dtype(), source->real())
                               : Scalar::ofInteger(x.dtype(), source->integer());
}

Values Body::trace(const Values &arguments) const {
  if (arguments.size() != argumentCount() || arguments.empty())
    fail("expected a region of {} arguments, found {}", arguments.size(), argumentCount());
  Function &target = *arguments.front().function;
  Values values;
  for (const Node &node : function->nodes()) {
    Values operands;
    for (const ValueId operand : node.operands)
      operands.push_back(values[operand.node]);
    const DType type = node.results[0].dtype;
    const auto refuse = [&](const auto &) -> Value {
      fail<Unsupported>("its region holds {} of {}, and may hold only pointwise work on scalars",
                        nameOf(node.op), toString(node.results[0]));
    };
    if (node.results[0].size() != 1)
      refuse(node);
    values.push_back(std::visit(
        Overloaded{[&](const Parameter &op) {
                     const size_t index = op.index;
                     return index < arguments.size()
                                ? convert(arguments[index], type)
                                : reshape(captured[index - arguments.size()], {});
                   },
                   [&](const Constant &op) { return reshape(constant(target, op.weight), {}); },
                   [&](const Reshape &) { return operands[0]; },
                   [&](const Map &op) {
                     return op.kind == Pointwise::Convert   ? convert(operands[0], type)
                            : op.kind == Pointwise::Bitcast ? bitcast(operands[0], type)
                                                            : map(op.kind, operands);
                   },
                   refuse},
        node.op));
  }
  return values;
}

Values Body::operator()(const Values &arguments) const {
  const Values values = trace(arguments);
  Shape shape;
  for (const Value argument : arguments)
    shape = broadcastShapes(shape, argument.shape());
  Values results;
  for (const Function::Output &output : function->outputs())
    results.push_back(broadcast(values[output.value.node], shape));
  return results;
}

std::optional<std::pair<int64_t, int64_t>> Body::applies(Pointwise kind) const {
  if (function->outputs().size() != 1 || argumentCount() != 2)
    return std::nullopt;
  const Node &node = function->node(function->outputs()[0].value);
  if (const auto *map = std::get_if<Map>(&node.op); map == nullptr || map->kind != kind)
    return std::nullopt;
  const auto *first = std::get_if<Parameter>(&function->node(node.operands[0]).op);
  const auto *second = std::get_if<Parameter>(&function->node(node.operands[1]).op);
  if (first == nullptr || second == nullptr || first->index + second->index != 1)
    return std::nullopt;
  return std::pair(first->index, second->index);
}

std::optional<Combine> Body::combine() const {
  if (function->outputs().size() != 1 || argumentCount() != 2)
    return std::nullopt;
  const ValueId result = function->outputs()[0].value;
  if (result == function->parameters()[1])
    return Combine::Replace;
  const bool onBools = function->type(result).dtype == DType::Bool;
  if (applies(Pointwise::Max) || (onBools && applies(Pointwise::Or)))
    return Combine::Max;
  if (applies(Pointwise::Min) || (onBools && applies(Pointwise::And)))
    return Combine::Min;
  if (applies(Pointwise::Add))
    return Combine::Sum;
  return applies(Pointwise::Mul) ? std::optional(Combine::Product) : std::nullopt;
}

} // namespace quadrel::stablehlo
