#pragma once

#include "lib/tile/Timeline.hpp"

namespace quadrel::tile {

/// The report without its cycles: the target, the assumptions and the memory.
Report describe(const Program &program);

/// Walks the program with no data and no weights. Where data would decide, the report says what
/// was assumed; elsewhere its cycles are those of a run.
Report measure(const Program &program);

// The same for all the chips of a system.
Report describe(const System &system);
Report measure(const System &system);
/// Sets the report's cycles, times and ops from the run's critical path.
void describeTime(const System &system, const SystemPrices &prices, Report &report);

} // namespace quadrel::tile
