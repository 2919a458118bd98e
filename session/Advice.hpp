#pragma once

#include "session/Trials.hpp"

namespace quadrel::session {

/// Plans the subject, and then, as far as its options allow, other settings. The report has those
/// that make it fit, or that make it quicker if it fits already.
Report planAndAdvise(const Subject &subject);

} // namespace quadrel::session
