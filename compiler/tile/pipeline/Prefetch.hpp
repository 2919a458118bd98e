#pragma once

#include <mlir/Pass/Pass.h>

namespace quadrel::compiler::tiled {

/// "tile-prefetch": parts each start from its wait, so that Streaming Memory works while the tiles
/// do: loads start sooner, and stores are waited for later. What is on its way takes at most
/// `tileBytes` of a tile.
std::unique_ptr<mlir::Pass> createPrefetchPass(int64_t tileBytes);

} // namespace quadrel::compiler::tiled
