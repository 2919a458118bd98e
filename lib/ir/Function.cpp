#include "lib/ir/Function.hpp"

#include "lib/ir/Checks.hpp"

namespace quadrel::ir {

Value Function::addParameter(TensorType type, std::string name) {
  checkShape("parameter", type.shape);
  const Value value = append(Parameter{std::ssize(parameters_)}, {}, {std::move(type)});
  nodes_.back().source = std::move(name);
  parameters_.push_back(value.id);
  return value;
}

void Function::addOutput(Value value, std::string name) {
  checkOwner("output", *this, {value});
  outputs_.push_back({std::move(name), value.id});
}

Value Function::append(Op op, const std::vector<Value> &operands, std::vector<TensorType> results) {
  Node node{std::move(op), {}, std::move(results), source_};
  for (const Value &operand : operands)
    node.operands.push_back(operand.id);
  nodes_.push_back(std::move(node));
  return {this, {static_cast<std::int32_t>(nodes_.size() - 1), 0}};
}

} // namespace quadrel::ir
