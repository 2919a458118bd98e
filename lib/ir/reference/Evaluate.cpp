#include "lib/ir/reference/Evaluate.hpp"

#include "lib/ir/Decompose.hpp"
#include "lib/ir/reference/Primitives.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Interrupt.hpp"
#include "lib/support/Overloaded.hpp"

#include <map>

namespace quadrel::ir {
namespace {

using reference::ArrayView;
using reference::Views;

Views evaluateBody(const Function &function, const Views &arguments);

bool isTrue(const ArrayView &condition) { return *condition.at(0) != std::byte{0}; }

Views evaluateComposite(const Op &op, const Views &operands) {
  Function body;
  std::vector<Value> parameters;
  for (const ArrayView &operand : operands)
    parameters.push_back(body.addParameter({operand.dtype(), operand.shape}));
  body.addOutput(decompose(op, parameters));
  return evaluateBody(body, operands);
}

Views evaluateLoop(const Function &body, Views state) {
  while (isTrue(state.front()))
    std::ranges::move(evaluateBody(body, state), state.begin());
  state.erase(state.begin() + std::ssize(body.outputs()), state.end());
  return state;
}

Views evaluateNode(const Node &node, const Views &operands) {
  return std::visit(
      Overloaded{[&](const Parameter &) -> Views {
                   fail<Error>("the parameter '{}' has no value", node.source);
                 },
                 [&](const Call &op) { return evaluateBody(*op.body, operands); },
                 [&](const If &op) {
                   return evaluateBody(isTrue(operands[0]) ? *op.thenBody : *op.elseBody,
                                       {operands.begin() + 1, operands.end()});
                 },
                 [&](const While &op) { return evaluateLoop(*op.body, operands); },
                 [&](const auto &op) -> Views {
                   if constexpr (requires { reference::compute(op, operands, node.results[0]); })
                     if (!isComposite(node.op))
                       return {reference::compute(op, operands, node.results[0])};
                   return evaluateComposite(node.op, operands);
                 }},
      node.op);
}

/// Evaluates the nodes that `wanted` needs, and frees each result after its last use.
Views evaluateValues(const Function &function, const std::vector<ValueId> &wanted,
                     const Views &arguments) {
  struct Slot {
    int64_t uses = 0;
    Views results;
  };
  std::map<std::int32_t, Slot> slots;
  for (std::vector<ValueId> pending = wanted; !pending.empty();) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (slots[value.node].uses++ == 0)
      std::ranges::copy(function.node(value).operands, std::back_inserter(pending));
  }
  const auto use = [&](const std::vector<ValueId> &values) {
    Views views;
    for (const ValueId value : values) {
      Slot &slot = slots.at(value.node);
      views.push_back(slot.results[value.result]);
      if (--slot.uses == 0)
        slot.results.clear();
    }
    return views;
  };
  for (auto &[index, slot] : slots) {
    checkInterrupt();
    const Node &node = function.nodes()[index];
    const auto *parameter = std::get_if<Parameter>(&node.op);
    if (parameter != nullptr && parameter->index < std::ssize(arguments))
      slot.results = {arguments[parameter->index]};
    else
      slot.results = evaluateNode(node, use(node.operands));
  }
  return use(wanted);
}

Views evaluateBody(const Function &function, const Views &arguments) {
  std::vector<ValueId> outputs;
  for (const Function::Output &output : function.outputs())
    outputs.push_back(output.value);
  return evaluateValues(function, outputs, arguments);
}

std::vector<Array> denseArrays(const Views &views) {
  std::vector<Array> arrays;
  for (const ArrayView &view : views)
    arrays.push_back(view.dense());
  return arrays;
}

} // namespace

std::vector<Array> evaluate(const Node &node, const std::vector<Array> &operands) {
  return denseArrays(evaluateNode(node, {operands.begin(), operands.end()}));
}

std::vector<Array> evaluate(const Function &function, const std::vector<Array> &arguments) {
  if (arguments.size() != function.parameters().size())
    fail("expected {} arguments, found {}", function.parameters().size(), arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Node &parameter = function.node(function.parameters()[i]);
    if (const TensorType found{arguments[i].type(), arguments[i].shape()};
        found != parameter.results[0])
      fail("argument {} ('{}'): expected {}, found {}", i, parameter.source,
           toString(parameter.results[0]), toString(found));
  }
  return denseArrays(evaluateBody(function, {arguments.begin(), arguments.end()}));
}

Array evaluateConstant(const Function &function, ValueId value) {
  return evaluateValues(function, {value}, {}).front().dense();
}

} // namespace quadrel::ir
