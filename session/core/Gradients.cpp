#include "quadrel/core/Gradients.hpp"

#include "lib/ir/Math.hpp"
#include "lib/ir/gradients/Gradient.hpp"
#include "lib/support/Fail.hpp"
#include "session/core/Scope.hpp"

namespace quadrel::core {
namespace {

using detail::Site;

/// Within a body, a value from around it is a parameter, and how it was computed is out of sight.
/// So the body may use no such value that was computed from `input`. Gives `input` as `scope` sees
/// it.
ir::Value requireWholePath(const detail::Scope &scope, const detail::ValueState &input) {
  if (&scope == input.scope.get())
    return input.value;
  const ir::Value outside = requireWholePath(*scope.outer, input);
  for (const auto &[captured, parameter] : scope.captures)
    if (captured != outside.id && ir::carriesGradient({outside.function, captured}, outside))
      fail<Unsupported>("grad: it is called in a loop or a branch, which uses a value that was "
                        "computed outside from one of its inputs; compute that value inside");
  return scope.captures.at(outside.id);
}

} // namespace

Values vjp(const Values &outputs, const Values &cotangents, const Values &inputs) {
  if (outputs.size() != cotangents.size())
    fail("vjp: expected {} cotangents, found {}", outputs.size(), cotangents.size());
  const Site site("vjp", outputs);
  std::vector<ir::Seed> seeds;
  seeds.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    seeds.push_back({site[outputs[i]], site[cotangents[i]]});
  const std::vector<ir::Value> seen = site[inputs];
  for (const Value &input : inputs) {
    const auto &state = detail::ValueState::of(input);
    requireWholePath(*state.builder->current, state);
  }
  return site.wrap(ir::pullBack(seeds, seen));
}

Values grad(const Value &loss, const Values &inputs) {
  const Site site(loss);
  if (elementCount(loss.shape()) != 1)
    fail("grad: expected a loss of one element, found {}; sum it, or use vjp",
         toString(site[loss].type()));
  return vjp({loss}, {site.wrap(ir::filled(site.function(), loss.dtype(), loss.shape(), 1))},
             inputs);
}

Value stopGradient(const Value &x) {
  const Site site(x);
  return site.wrap(ir::stopGradient(site[x]));
}

} // namespace quadrel::core
