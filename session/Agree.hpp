#pragma once

#include "lib/frontend/Segment.hpp"
#include "quadrel/SessionOptions.hpp"

namespace quadrel::session {

/// In a job of several ranks, throws an InputError unless each has a device, and all are about to
/// run the same thing. For that a rank reads every weight once, whether or not its devices hold it.
void agreeWithRanks(const frontend::Segment &segment, const Inputs &inputs,
                    const SessionOptions &options);

} // namespace quadrel::session
