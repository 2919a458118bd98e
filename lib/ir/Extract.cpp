#include "lib/ir/Extract.hpp"

#include <map>
#include <set>

namespace quadrel::ir {
namespace {

struct Needs {
  std::vector<bool> nodes;
  std::set<ValueId> leaves;
};

Needs findNeeds(const Function &whole, const std::vector<ValueId> &leaves,
                const std::vector<Function::Output> &outputs) {
  const std::set<ValueId> stops(leaves.begin(), leaves.end());
  Needs needs{std::vector<bool>(whole.nodes().size())};
  const auto need = [&](ValueId value) {
    if (stops.contains(value))
      needs.leaves.insert(value);
    else
      needs.nodes[value.node] = true;
  };
  for (const auto &output : outputs)
    need(output.value);
  for (size_t i = whole.nodes().size(); i-- > 0;)
    if (needs.nodes[i])
      for (const ValueId operand : whole.nodes()[i].operands)
        need(operand);
  return needs;
}

} // namespace

std::vector<Function::Output> outputsOf(const std::vector<Value> &values) {
  std::vector<Function::Output> outputs;
  outputs.reserve(values.size());
  for (const Value value : values)
    outputs.push_back({.value = value.id});
  return outputs;
}

std::vector<bool> neededLeaves(const Function &whole, const std::vector<ValueId> &leaves,
                               const std::vector<Function::Output> &outputs) {
  const Needs needs = findNeeds(whole, leaves, outputs);
  std::vector<bool> needed(leaves.size());
  for (size_t i = 0; i < leaves.size(); ++i)
    needed[i] = needs.leaves.contains(leaves[i]);
  return needed;
}

std::shared_ptr<Function> extract(const Function &whole, const std::vector<ValueId> &parameters,
                                  const std::vector<Function::Output> &outputs) {
  auto part = std::make_shared<Function>();
  std::map<ValueId, Value> arguments;
  for (const ValueId value : parameters)
    arguments[value] = part->addParameter(whole.type(value), whole.node(value).source);

  const Needs needs = findNeeds(whole, parameters, outputs);
  std::vector<std::int32_t> copies(whole.nodes().size(), -1);
  const auto copyOf = [&](ValueId value) {
    const auto argument = arguments.find(value);
    return argument != arguments.end() ? argument->second
                                       : Value{part.get(), {copies[value.node], value.result}};
  };
  for (size_t i = 0; i < copies.size(); ++i) {
    if (!needs.nodes[i])
      continue;
    const Node &node = whole.nodes()[i];
    std::vector<Value> operands;
    operands.reserve(node.operands.size());
    for (const ValueId operand : node.operands)
      operands.push_back(copyOf(operand));
    part->setSource(node.source);
    copies[i] = part->append(node.op, operands, node.results).id.node;
  }
  for (const auto &output : outputs)
    part->addOutput(copyOf(output.value), output.name);
  return part;
}

std::vector<Value> inlined(Function &function, const Function &body,
                           const std::vector<Value> &arguments) {
  const std::string source = function.source();
  std::vector<ValueId> copies;
  const auto copyOf = [&](ValueId id) {
    return Value{&function, {copies[id.node].node, copies[id.node].result + id.result}};
  };
  for (const Node &node : body.nodes()) {
    std::vector<Value> operands;
    operands.reserve(node.operands.size());
    for (const ValueId operand : node.operands)
      operands.push_back(copyOf(operand));
    function.setSource(node.source);
    const auto *parameter = std::get_if<Parameter>(&node.op);
    copies.push_back(parameter != nullptr ? arguments[parameter->index].id
                                          : function.append(node.op, operands, node.results).id);
  }
  function.setSource(source);
  std::vector<Value> outputs;
  for (const Function::Output &output : body.outputs())
    outputs.push_back(copyOf(output.value));
  return outputs;
}

} // namespace quadrel::ir
