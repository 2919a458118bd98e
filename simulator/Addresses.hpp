// What a program's addresses allow the host to assume. It is checked, and never taken on trust: a
// wrong plan must still give wrong numbers.
#pragma once

#include "lib/tile/Program.hpp"

namespace quadrel::simulator {

/// For each tile, the end of its highest temporary.
Axes temporaryTopsOf(const tile::Program &program);

/// Whether no weight or home shares an address with another, or with a temporary. It is false for a
/// program that was mapped by hand, which reaches memory other than through its buffers.
bool weightsStandClear(const tile::Program &program);

} // namespace quadrel::simulator
