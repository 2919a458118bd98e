#include "session/Assume.hpp"

#include "lib/frontend/ModelState.hpp"
#include "lib/support/Fail.hpp"
#include "session/Bind.hpp"
#include "session/state/Capacity.hpp"
#include "session/state/Keep.hpp"

namespace quadrel::session {
namespace {

std::string assumptionOf(const frontend::Segment::Decision &decision) {
  const Array &assumed = *decision.assumed;
  Shape values(assumed.size());
  for (int64_t i = 0; i < assumed.size(); ++i)
    values[i] = Scalar::at(assumed, i).integer();
  return fmt::format("data decides a size at node '{}'; assumed the worst case, {}", decision.node,
                     toString(values));
}

} // namespace

AssumedRun assumeRun(const Model &model, const SessionOptions &options, const Inputs &inputs,
                     size_t mostSegments) {
  const StatePlan plan = StatePlan::of(model, options);
  StateSizes sizes(plan, session::bind(model, inputs));
  return sizes.serve([&](frontend::Bindings bindings) {
    AssumedRun run{.assumptions = sizes.assumptions()};
    for (;;) {
      frontend::Segment &segment = run.segments.emplace_back(frontEndOf(model).import(bindings));
      keepState(segment, plan, options);
      if (!segment.decision || run.segments.size() == mostSegments)
        return run;
      segment.assume(bindings);
      run.assumptions.push_back(assumptionOf(*segment.decision));
    }
  });
}

} // namespace quadrel::session
