// What can be said of a model with no device and no data.

#include "lib/support/Fail.hpp"
#include "quadrel/Session.hpp"
#include "session/Backend.hpp"
#include "session/Bind.hpp"
#include "session/ModelState.hpp"
#include "session/Options.hpp"
#include "session/report/FoldedNodes.hpp"
#include "session/report/Remedies.hpp"
#include "session/report/Reports.hpp"
#include "session/state/Keep.hpp"

namespace quadrel {
namespace {

using namespace session;

/// Visits each segment of a run, taking for every size that data decides what may be assumed.
void forEachSegment(const Model &model, const Inputs &inputs,
                    const std::function<void(frontend::Segment &)> &visit) {
  frontend::Bindings bindings = session::bind(model, inputs);
  for (;;) {
    frontend::Segment segment = frontEndOf(model).import(bindings);
    visit(segment);
    if (!segment.decision)
      return;
    segment.assume(bindings);
  }
}

std::string assumptionOf(const frontend::Segment::Decision &decision) {
  const Array &assumed = *decision.assumed;
  Shape values(assumed.size());
  for (int64_t i = 0; i < assumed.size(); ++i)
    values[i] = Scalar::at(assumed, i).integer();
  return fmt::format("data decides a size at node '{}'; assumed the worst case, {}", decision.node,
                     toString(values));
}

Report estimateRun(const Model &model, const SessionOptions &resolved, const Inputs &inputs) {
  RunReport report;
  const StatePlan plan = StatePlan::of(model, resolved);
  forEachSegment(model, inputs, [&](frontend::Segment &segment) {
    const KeptState kept = keepState(segment, plan, StateMode::Padded);
    Report part = estimate(segment, resolved, cacheOf(model));
    listFoldedNodes(segment.function(), part.ops);
    report.append(std::move(part));
    for (const std::string &assumption : kept.assumptions)
      report.assume(assumption);
    if (segment.decision && segment.decision->assumed)
      report.assume(assumptionOf(*segment.decision));
  });
  return report.finish(model, resolved, withShapesOf(inputs, resolved.sizes));
}

} // namespace

Report check(const Model &model, const SessionOptions &options, const Inputs &inputs) {
  const SessionOptions resolved = resolve(options);
  if (gpuOrdinal(resolved))
    fail<Unsupported>("check predicts for tile targets, not for device {}; use bench to measure "
                      "a GPU",
                      resolved.device);
  frontEndOf(model).requireSupported();
  const Inputs all = withPlaceholders(model, resolved.sizes, inputs);
  Report report = estimateRun(model, resolved, all);
  if (!report.fits() && resolved.tryRemedies) {
    const std::vector<std::string> remedies =
        remediesFor({model, resolved, all, report, estimateRun});
    std::vector<std::string> &advice = report.failure->advice;
    advice.insert(advice.begin(), remedies.begin(), remedies.end());
  }
  return report;
}

Report checkOnFewestDevices(const Model &model, const SessionOptions &options,
                            const Inputs &inputs) {
  SessionOptions alone = options;
  alone.devices = 1;
  alone.tryRemedies = false;
  Report report = check(model, alone, inputs);
  if (report.fits())
    return report;
  const Inputs all = withPlaceholders(model, alone.sizes, inputs);
  if (std::optional<Report> spread = onMoreDevices({model, alone, all, report, estimateRun}))
    return std::move(*spread);
  report.failure->advice.emplace_back("it did not fit on more chips either");
  return report;
}

Report check(const Model &model) {
  SessionOptions options = model.options();
  options.change({{"device", {"sim"}}});
  return check(model, options);
}

std::string emit(const Model &model, const std::string &phase, const SessionOptions &options,
                 const Inputs &inputs, const std::string &arch) {
  const SessionOptions resolved = resolve(options);
  const compiler::Phase chosen = phaseNamed(phase);
  const bool forGpu = chosen == compiler::Phase::Cuda || !arch.empty() || gpuOrdinal(resolved);
  if (forGpu && (chosen == compiler::Phase::Tile || chosen == compiler::Phase::Codelets))
    fail("compiling for a GPU has no phase '{}'; its phases are graph, fused and cuda", phase);
  frontEndOf(model).requireSupported();
  std::string text;
  forEachSegment(model, withPlaceholders(model, resolved.sizes, inputs),
                 [&](const frontend::Segment &segment) {
                   text += textAfter(chosen, segment, resolved,
                                     forGpu ? std::optional(arch) : std::nullopt);
                 });
  return text;
}

} // namespace quadrel
