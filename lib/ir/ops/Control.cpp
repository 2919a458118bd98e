// Calls, branches and loops.
#include "lib/ir/Checks.hpp"
#include "lib/ir/Ops.hpp"

namespace quadrel::ir {
namespace {

using Types = std::vector<TensorType>;

Types typesOf(const std::vector<Value> &values) {
  Types types;
  for (const Value &value : values)
    types.push_back(value.type());
  return types;
}

Types parameterTypes(const Function &body) {
  Types types;
  for (const ValueId parameter : body.parameters())
    types.push_back(body.type(parameter));
  return types;
}

Types outputTypes(const Function &body) {
  Types types;
  for (const Function::Output &output : body.outputs())
    types.push_back(body.type(output.value));
  return types;
}

void checkTypes(std::string_view op, std::string_view what, const Types &expected,
                const Types &found) {
  if (expected.size() != found.size())
    fail("{}: expected {} {}s, found {}", op, expected.size(), what, found.size());
  for (size_t i = 0; i < expected.size(); ++i)
    if (expected[i] != found[i])
      fail("{}: expected {} for {} {}, found {}", op, toString(expected[i]), what, i,
           toString(found[i]));
}

void checkCondition(std::string_view op, const TensorType &type) {
  if (type != TensorType{DType::Bool, {}})
    fail("{}: expected a condition of bool[scalar], found {}", op, toString(type));
}

std::vector<Value> emitAll(Function &function, Op op, const std::vector<Value> &operands,
                           const Types &results) {
  checkOwner(nameOf(op), function, operands);
  if (results.empty())
    return {};
  std::vector<Value> values(results.size(), function.append(std::move(op), operands, results));
  for (size_t i = 0; i < values.size(); ++i)
    values[i].id.result = static_cast<std::int32_t>(i);
  return values;
}

} // namespace

std::vector<Value> call(Function &caller, std::shared_ptr<const Function> body,
                        const std::vector<Value> &arguments) {
  checkTypes("call", "argument", parameterTypes(*body), typesOf(arguments));
  const Types results = outputTypes(*body);
  return emitAll(caller, Call{std::move(body)}, arguments, results);
}

std::vector<Value> branch(Value condition, If branches, const std::vector<Value> &arguments) {
  checkCondition("if", condition.type());
  checkTypes("if", "argument", parameterTypes(*branches.thenBody), typesOf(arguments));
  checkTypes("if", "argument", parameterTypes(*branches.elseBody), typesOf(arguments));
  const Types results = outputTypes(*branches.thenBody);
  checkTypes("if", "else result", results, outputTypes(*branches.elseBody));
  std::vector<Value> operands{condition};
  operands.insert(operands.end(), arguments.begin(), arguments.end());
  return emitAll(*condition.function, std::move(branches), operands, results);
}

std::vector<Value> loop(While loop, const std::vector<Value> &operands) {
  Types types = typesOf(operands);
  checkTypes("while", "operand", parameterTypes(*loop.body), types);
  const Types results = outputTypes(*loop.body);
  if (results.empty() || results.size() > types.size())
    fail("while: expected a body with 1 to {} results, found {}", types.size(), results.size());
  checkCondition("while", types.front());
  types.resize(results.size());
  checkTypes("while", "carried value", types, results);
  return emitAll(*operands.front().function, std::move(loop), operands, results);
}

} // namespace quadrel::ir
