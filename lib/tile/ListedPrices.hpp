#pragma once

#include "lib/tile/Clock.hpp"

namespace quadrel::tile {

/// For a superstep with a listed exchange, a compute set, or both.
Clock::Price priceOfListed(const Superstep &step, const Target &target);

} // namespace quadrel::tile
