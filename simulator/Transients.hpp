#pragma once

#include "lib/tile/Program.hpp"

namespace quadrel::simulator {

/// For each buffer, whether it is transient: one superstep alone uses it, and meanwhile no other
/// buffer that is live lies at its addresses. Nothing can then tell where the host keeps a tile's
/// block of it, nor that the block is gone once the tile has done that step.
///
/// Temporaries that a wrong plan lets overlap are never transient, so they still spoil each other.
/// The program's weights must stand clear of them, as weightsStandClear() checks.
std::vector<bool> findTransients(const tile::Program &program);

} // namespace quadrel::simulator
