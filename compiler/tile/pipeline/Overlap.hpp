#pragma once

#include <mlir/Pass/Pass.h>

namespace quadrel::compiler::tiled {

/// "tile-overlap": lets the links and the host work while the tiles do. What a meeting or a stream
/// brings in gets its room earlier, and the wait for it comes later. That takes at most `tileBytes`
/// of a tile.
std::unique_ptr<mlir::Pass> createOverlapPass(int64_t tileBytes);

} // namespace quadrel::compiler::tiled
