// What makes a model fit that does not.
#pragma once

#include "session/Trials.hpp"

namespace quadrel::session {

/// The report on the fewest chips that the subject fits, if it fits on any. It assumes that what
/// fits on some chips fits on more.
std::optional<Report> onMoreDevices(Trials &trials, const Report &misfit);

/// A line for each change that was planned, and fits.
std::vector<std::string> remediesFor(Trials &trials, const Report &misfit);

} // namespace quadrel::session
