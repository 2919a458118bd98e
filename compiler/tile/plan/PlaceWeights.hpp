#pragma once

#include "lib/tile/Program.hpp"

namespace quadrel::compiler {

/// Gives every weight its tiles and addresses, above the temporaries, and every home its own above
/// those. A weight that is not pinned goes to the tiles that have most room.
void placeWeights(tile::Program &program);

} // namespace quadrel::compiler
