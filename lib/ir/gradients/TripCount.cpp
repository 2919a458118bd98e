#include "lib/ir/gradients/TripCount.hpp"

#include "lib/ir/Extract.hpp"
#include "lib/ir/reference/Evaluate.hpp"
#include "lib/support/Fail.hpp"

#include <algorithm>
#include <set>

namespace quadrel::ir {
namespace {

/// The numbers of the operands that the condition depends on, in this trip or through earlier ones.
std::set<size_t> operandsBehindCondition(const Function &body) {
  std::set<size_t> behind{0};
  for (size_t known = 0; known < behind.size();) {
    known = behind.size();
    std::vector<Function::Output> outputs;
    for (const size_t i : behind)
      if (i < body.outputs().size())
        outputs.push_back(body.outputs()[i]);
    const std::vector<bool> needed = neededLeaves(body, body.parameters(), outputs);
    for (size_t i = 0; i < needed.size(); ++i)
      if (needed[i])
        behind.insert(i);
  }
  return behind;
}

} // namespace

int64_t tripCountOf(const Function &function, const Node &loop, int64_t most) {
  const Function &body = *std::get<While>(loop.op).body;
  std::vector<Function::Output> initial;
  std::vector<Function::Output> next;
  std::vector<ValueId> parameters;
  for (const size_t i : operandsBehindCondition(body)) {
    initial.push_back({.value = loop.operands[i]});
    parameters.push_back(body.parameters()[i]);
    if (i < body.outputs().size())
      next.push_back(body.outputs()[i]);
  }
  const std::string name = loop.source.empty() ? "a loop" : "the loop '" + loop.source + "'";
  if (std::ranges::count(neededLeaves(function, function.parameters(), initial), true) > 0)
    fail<Unsupported>(
        "grad: data decides how often {} runs, so there is no telling how much to keep "
        "for its gradient; repeat it a fixed number of times, and branch inside",
        name);

  std::vector<Array> values = evaluate(*extract(function, {}, initial), {});
  const std::shared_ptr<const Function> step = extract(body, parameters, next);
  int64_t trips = 0;
  for (; Scalar::at(values[0], 0).integer() != 0; ++trips) {
    if (trips == most)
      fail<Unsupported>("grad: {} runs more than {} times", name, most);
    std::ranges::move(evaluate(*step, values), values.begin());
  }
  return trips;
}

} // namespace quadrel::ir
