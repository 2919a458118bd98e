// A graph's reports are those of its tile::System. These add what only a graph has: several
// programs, and ops whose work counts each time that they run.
#pragma once

#include "lib/tile/Timeline.hpp"
#include "poplar/mapped/Executable.hpp"

namespace quadrel::mapped {

/// The memory alone.
Report describe(const DeviceProgram &program);
/// Walks each program once, with no data.
Report measure(const Executable &executable);
/// Of runs that took the steps of the program for tiles so often.
Report describeRuns(const Executable &executable, tile::SystemPrices prices);
/// How often each of the system's ops ran in the first replica.
Axes timesOfOps(const DeviceProgram &program, const tile::SystemPrices &prices);

/// By statement, how often one replica has taken it. `prices` are those of its chips.
std::map<int64_t, int64_t> timesOfStatements(const DeviceProgram &program,
                                             const tile::SystemPrices &prices, int64_t replica);
/// Makes every chip take each statement so often. Within a library call, a loop takes its assumed
/// trips, and a branch its first side.
void setTimes(const tile::System &system, const std::map<int64_t, int64_t> &times,
              tile::SystemPrices &prices);
/// When the last chip is done.
int64_t cyclesOf(const tile::System &system, const tile::SystemPrices &prices);

} // namespace quadrel::mapped
