#include "tests/support/Print.hpp"

#include "lib/support/Overloaded.hpp"

#include <fmt/format.h>

namespace quadrel::test {
namespace {

using namespace ir;

std::string list(const Axes &axes) { return fmt::format("[{}]", fmt::join(axes, ",")); }

std::string windows(const std::vector<Window> &window) {
  std::string text;
  for (const Window &axis : window)
    text += fmt::format(" (size={} stride={} dilation={} pad={},{})", axis.size, axis.stride,
                        axis.dilation, axis.padLow, axis.padHigh);
  return text;
}

std::string along(Combine combine, int64_t axis) {
  return fmt::format("{} axis={}", toString(combine), axis);
}

std::string attributes(const Op &op) {
  return std::visit(
      Overloaded{
          [](const Constant &op) {
            return op.weight->type().size() == 1 ? print(Scalar::at(op.weight->array(), 0)) : "";
          },
          [](const Transpose &op) { return list(op.permutation); },
          [](const Slice &op) { return "starts=" + list(op.starts) + " steps=" + list(op.steps); },
          [](const Pad &op) { return list(op.low) + list(op.high) + " with " + print(op.value); },
          [](const Concat &op) { return fmt::format("axis={}", op.axis); },
          [](const Gather &op) { return fmt::format("axis={}", op.axis); },
          [](const Scatter &op) { return along(op.combine, op.axis); },
          [](const Reduce &op) {
            return fmt::format("{} {}", toString(op.combine), list(op.axes));
          },
          [](const ArgReduce &op) { return along(op.combine, op.axis) + (op.last ? " last" : ""); },
          [](const Scan &op) { return along(op.combine, op.axis); },
          [](const Sort &op) {
            return fmt::format("axis={} descending={}", op.axis, op.descending);
          },
          [](const Convolve &op) {
            return fmt::format("groups={}{}", op.groups, windows(op.window));
          },
          [](const Pool &op) {
            return fmt::format("{}{}", toString(op.combine), windows(op.window));
          },
          [](const Norm &op) {
            return fmt::format("epsilon={} centred={}", op.epsilon, op.centred);
          },
          [](const Attention &op) {
            return fmt::format(
                "scale={} causal={} zeroMaskedRows={} zeroNaNRows={} fill={} addsFill={}", op.scale,
                op.causal, op.zeroMaskedRows, op.zeroNaNRows, op.fill, op.addsFill);
          },
          [](const auto &) { return std::string(); }},
      op);
}

std::vector<const Function *> bodiesOf(const Op &op) {
  if (const auto *call = std::get_if<Call>(&op))
    return {call->body.get()};
  if (const auto *branch = std::get_if<If>(&op))
    return {branch->thenBody.get(), branch->elseBody.get()};
  if (const auto *loop = std::get_if<While>(&op))
    return {loop->body.get()};
  return {};
}

std::string names(const std::vector<ValueId> &values) {
  std::string text;
  for (const ValueId value : values)
    text += fmt::format("{}%{}{}", text.empty() ? "" : ", ", value.node,
                        value.result == 0 ? "" : fmt::format("#{}", value.result));
  return text;
}

std::vector<bool> neededNodes(const Function &function) {
  std::vector<bool> needed(function.nodes().size());
  for (const Function::Output &output : function.outputs())
    needed[output.value.node] = true;
  for (size_t index = needed.size(); index-- > 0;)
    if (needed[index])
      for (const ValueId operand : function.nodes()[index].operands)
        needed[operand.node] = true;
  return needed;
}

std::string printIndented(const Function &function, const std::string &indent) {
  std::string text = fmt::format("{}function({})\n", indent, names(function.parameters()));
  const std::vector<bool> needed = neededNodes(function);
  for (size_t index = 0; index < needed.size(); ++index) {
    if (!needed[index])
      continue;
    const Node &node = function.nodes()[index];
    text += fmt::format("{}  %{} = {}({}) {} :", indent, index, nameOf(node.op),
                        names(node.operands), attributes(node.op));
    for (const TensorType &result : node.results)
      text += " " + toString(result);
    text += "\n";
    for (const Function *body : bodiesOf(node.op))
      text += printIndented(*body, indent + "    ");
  }
  std::vector<ValueId> outputs;
  for (const Function::Output &output : function.outputs())
    outputs.push_back(output.value);
  return text + fmt::format("{}  return {}\n", indent, names(outputs));
}

} // namespace

std::string print(const Function &function) { return printIndented(function, ""); }

std::string print(Scalar scalar) {
  if (isFloat(scalar.type))
    return fmt::format("{}", scalar.real());
  return isSignedInteger(scalar.type) ? std::to_string(scalar.integer())
                                      : std::to_string(scalar.bits);
}

} // namespace quadrel::test
