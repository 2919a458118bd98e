#pragma once

#include "quadrel/Model.hpp"
#include "quadrel/Report.hpp"
#include "quadrel/SessionOptions.hpp"

#include <functional>

namespace quadrel::session {

using Estimator = std::function<Report(const Model &, const SessionOptions &, const Inputs &)>;

/// A model that does not fit, and how to try it again.
struct Misfit {
  const Model &model;
  const SessionOptions &options;
  const Inputs &inputs;
  const Report &report;
  Estimator estimate;
};

/// The report on the fewest chips that it fits, if it fits on any. It takes it that what fits on
/// some chips fits on more.
std::optional<Report> onMoreDevices(const Misfit &misfit);

/// Each piece of advice has been tried, and fits.
std::vector<std::string> remediesFor(const Misfit &misfit);

} // namespace quadrel::session
