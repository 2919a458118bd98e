#pragma once

#include "quadrel/Report.hpp"

namespace quadrel::tile {

/// "tile 7", or "tile 7 of chip 2".
std::string failingTileOf(const Report &report);

} // namespace quadrel::tile
