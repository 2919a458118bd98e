// What each step of each chip costs, and how often a run takes it.
#pragma once

#include "lib/tile/Clock.hpp"
#include "lib/tile/System.hpp"

namespace quadrel::tile {

/// For each chip, Clock::prices() after a run.
using SystemPrices = std::vector<std::vector<Clock::Price>>;

/// The prices of a run with no data. The chips of a system take the side of each Branch that is
/// dearer for all of them together.
std::vector<Clock::Price> assumedPrices(const Program &program);
SystemPrices assumedPrices(const System &system);

} // namespace quadrel::tile
