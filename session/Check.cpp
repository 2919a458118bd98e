// What can be said of a model with no device and no data.

#include "lib/frontend/ModelState.hpp"
#include "lib/support/Fail.hpp"
#include "quadrel/Session.hpp"
#include "report/FoldedNodes.hpp"
#include "session/Advice.hpp"
#include "session/Assume.hpp"
#include "session/Bind.hpp"
#include "session/Compilers.hpp"
#include "session/Options.hpp"
#include "session/Remedies.hpp"
#include "session/RunReport.hpp"
#include "session/state/Plan.hpp"

#include <algorithm>

namespace quadrel {
namespace {

using namespace session;

/// Where a past is given, the sizes that the options give it set only its capacity, as in a
/// session.
Sizes sizesBeside(const Inputs &inputs, const Model &model, const SessionOptions &options) {
  const StatePlan plan = StatePlan::of(model, options);
  const bool givesPast = std::ranges::any_of(plan.links, [&](const StateLink &link) {
    return link.timeAxis && inputs.contains(model.inputs()[link.input].name);
  });
  return givesPast ? plan.withoutTime(model, options.sizes) : options.sizes;
}

Report estimateRun(const Model &model, const SessionOptions &resolved, const Inputs &inputs) {
  RunReport report;
  const AssumedRun run = assumeRun(model, resolved, inputs);
  for (const std::string &assumption : run.assumptions)
    report.assume(assumption);
  for (const frontend::Segment &segment : run.segments) {
    Report part = estimate(segment.module, resolved, cacheOf(model));
    report::listFoldedNodes(segment.function(), part.ops);
    report.append(std::move(part));
  }
  return report.finish(model, resolved, withShapesOf(inputs, sizesBeside(inputs, model, resolved)));
}

Subject subjectOf(const Model &model, const SessionOptions &options, const Inputs &inputs) {
  const SessionOptions resolved = resolve(options);
  if (gpuOrdinal(resolved))
    fail<Unsupported>("check predicts for tile targets, not for device {}; use bench to measure "
                      "a GPU",
                      resolved.device);
  frontEndOf(model).requireSupported();
  return {resolved, withPlaceholders(model, sizesBeside(inputs, model, resolved), inputs),
          model.inputs(), [&model](const SessionOptions &with, const Inputs &all) {
            return estimateRun(model, with, all);
          }};
}

} // namespace

Report check(const Model &model, const SessionOptions &options, const Inputs &inputs) {
  return planAndAdvise(subjectOf(model, options, inputs));
}

Report checkOnFewestDevices(const Model &model, const SessionOptions &options,
                            const Inputs &inputs) {
  SessionOptions alone = options;
  alone.devices = 1;
  const Subject subject = subjectOf(model, alone, inputs);
  Report report = subject.plan(subject.options, subject.inputs);
  if (report.fits())
    return report;
  Trials trials(subject, Trials::unlimited);
  if (std::optional<Report> spread = onMoreDevices(trials, report))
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
  const AssumedRun run =
      assumeRun(model, resolved, withPlaceholders(model, resolved.sizes, inputs));
  for (const frontend::Segment &segment : run.segments)
    text +=
        textAfter(chosen, segment.module, resolved, forGpu ? std::optional(arch) : std::nullopt);
  return text;
}

} // namespace quadrel
