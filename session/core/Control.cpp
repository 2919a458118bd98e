// Loops and branches, from callbacks.
#include "lib/ir/Extract.hpp"
#include "lib/ir/Ops.hpp"
#include "lib/support/Fail.hpp"
#include "quadrel/core/Functions.hpp"
#include "quadrel/core/Pointwise.hpp"
#include "session/core/Scope.hpp"

namespace quadrel::core {
namespace {

using detail::Site;
using Outputs = std::vector<ir::Function::Output>;

/// Appends to `operands` what a scope has captured, in the order of its parameters.
void appendCaptures(const detail::Scope &scope, std::vector<ir::Value> &operands) {
  operands.resize(scope.function.parameters().size());
  for (const auto &[outside, inside] : scope.captures)
    operands[std::get<ir::Parameter>(scope.function.node(inside.id).op).index] = {
        &scope.outer->function, outside};
}

Values loop(const Values &initial, const std::function<Value(const Values &)> &condition,
            const Step &step, int64_t assumedTrips) {
  const Site site("loop", initial);
  std::vector<ir::Value> operands = site[initial];
  operands.insert(operands.begin(), site[condition(initial)]);
  Outputs outputs;
  const auto scope = site.nest([&] {
    Values carried;
    for (const ir::Value operand : operands)
      carried.push_back(site.wrap(site.function().addParameter(operand.type())));
    Values next = step({carried.begin() + 1, carried.end()});
    if (next.size() != initial.size())
      fail("loop: it carries {} values, but its step gives {}", initial.size(), next.size());
    next.insert(next.begin(), condition(next));
    outputs = ir::outputsOf(site[next]);
  });
  appendCaptures(*scope, operands);
  const auto body = ir::extract(scope->function, scope->function.parameters(), outputs);
  const Values results = site.wrap(ir::loop({body, assumedTrips}, operands));
  return {results.begin() + 1, results.end()};
}

} // namespace

Values whileLoop(const Values &initial, const std::function<Value(const Values &)> &condition,
                 const Step &step) {
  return loop(initial, condition, step, 1);
}

Values repeat(int64_t count, const Values &initial,
              const std::function<Values(const Value &, const Values &)> &step) {
  if (count < 0 || count > INT32_MAX)
    fail("repeat: expected a count from 0 to {}, found {}", INT32_MAX, count);
  const Site site("repeat", initial);
  Values carried = initial;
  carried.push_back(site.wrap(ir::constant(site.function(), Scalar{DType::I32})));
  const auto countedStep = [&](const Values &values) {
    Values next = step(values.back(), {values.begin(), values.end() - 1});
    if (next.size() != initial.size())
      fail("repeat: it carries {} values, but its step gives {}", initial.size(), next.size());
    next.push_back(values.back() + 1);
    return next;
  };
  carried = loop(
      carried, [&](const Values &values) { return values.back() < count; }, countedStep, count);
  carried.pop_back();
  return carried;
}

// Both branches are built in one scope, so that they have the same parameters.
Values branch(const Value &condition, const std::function<Values()> &ifTrue,
              const std::function<Values()> &ifFalse) {
  const Site site(condition);
  Outputs whenTrue;
  Outputs whenFalse;
  const auto scope = site.nest([&] {
    whenTrue = ir::outputsOf(site[ifTrue()]);
    whenFalse = ir::outputsOf(site[ifFalse()]);
  });
  std::vector<ir::Value> arguments;
  appendCaptures(*scope, arguments);
  const ir::Function &both = scope->function;
  return site.wrap(ir::branch(site[condition],
                              {ir::extract(both, both.parameters(), whenTrue),
                               ir::extract(both, both.parameters(), whenFalse)},
                              arguments));
}

} // namespace quadrel::core
