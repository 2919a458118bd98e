#include "lib/train/LiftWeights.hpp"

#include "lib/support/Fail.hpp"

#include <algorithm>

namespace quadrel::train {
namespace {

using ir::Value;
using Body = std::shared_ptr<const ir::Function>;

/// A weight's name, if the node is that weight.
const std::string *weightOf(const ir::Node &node, const WeightTable &weights) {
  const auto *constant = std::get_if<ir::Constant>(&node.op);
  const auto found = constant != nullptr && !constant->weight->isSmall()
                         ? weights.find(constant->weight->name())
                         : weights.end();
  if (found == weights.end())
    return nullptr;
  if (found->second->type() != node.results[0])
    fail("the weight '{}' is {}, but the model reads it as {}", found->first,
         toString(found->second->type()), toString(node.results[0]));
  return &found->first;
}

std::vector<Body *> bodiesOf(ir::Op &op) {
  return std::visit(
      [](auto &kind) -> std::vector<Body *> {
        if constexpr (requires { kind.body; })
          return {&kind.body};
        else if constexpr (requires { kind.thenBody; })
          return {&kind.thenBody, &kind.elseBody};
        else
          return {};
      },
      op);
}

/// Adds the weights that a function reads, in the order of their first use.
void findWeights(const ir::Function &function, const WeightTable &weights,
                 std::vector<std::string> &names) {
  for (ir::Node node : function.nodes()) {
    if (const std::string *name = weightOf(node, weights);
        name != nullptr && std::ranges::count(names, *name) == 0)
      names.push_back(*name);
    for (const Body *body : bodiesOf(node.op))
      findWeights(**body, weights, names);
  }
}

Body lifted(const ir::Function &old, const WeightTable &weights,
            const std::vector<std::string> &names) {
  const auto function = std::make_shared<ir::Function>();
  std::vector<std::int32_t> copies(old.nodes().size());
  const auto copyOf = [&](ir::ValueId id) {
    return Value{function.get(), {copies[id.node], id.result}};
  };
  for (const ir::ValueId id : old.parameters())
    copies[id.node] = function->addParameter(old.type(id), old.node(id).source).id.node;
  std::map<std::string, Value> parameters;
  for (const std::string &name : names)
    parameters[name] = function->addParameter(weights.at(name)->type(), name);

  for (size_t i = 0; i < copies.size(); ++i) {
    ir::Node node = old.nodes()[i];
    if (const std::string *name = weightOf(node, weights)) {
      copies[i] = parameters.at(*name).id.node;
    } else if (!std::holds_alternative<ir::Parameter>(node.op)) {
      std::vector<Value> operands;
      std::ranges::transform(node.operands, std::back_inserter(operands), copyOf);
      std::vector<std::string> inner;
      for (const Body *body : bodiesOf(node.op))
        findWeights(**body, weights, inner);
      for (Body *body : bodiesOf(node.op))
        *body = lifted(**body, weights, inner);
      for (const std::string &name : inner)
        operands.push_back(parameters.at(name));
      function->setSource(node.source);
      copies[i] = function->append(node.op, operands, node.results).id.node;
    }
  }
  for (const ir::Function::Output &output : old.outputs())
    function->addOutput(copyOf(output.value), output.name);
  return function;
}

} // namespace

Lifted liftWeights(const ir::Function &function, const WeightTable &weights) {
  Lifted result;
  findWeights(function, weights, result.weights);
  // A weight may be overwritten and never read.
  for (const ir::Function::Output &output : function.outputs())
    if (weights.contains(output.name) && std::ranges::count(result.weights, output.name) == 0)
      result.weights.push_back(output.name);
  result.function = lifted(function, weights, result.weights);
  return result;
}

} // namespace quadrel::train
