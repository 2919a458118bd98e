#pragma once

#include "tools/Job.hpp"

namespace quadrel::cli {

/// Checks the job at every combination of the values of each --sweep, and delivers the results.
void sweep(const Job &job, const Arguments &arguments);

} // namespace quadrel::cli
