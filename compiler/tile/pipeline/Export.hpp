#pragma once

#include "compiler/tile/plan/TransferCache.hpp"
#include "lib/tile/Program.hpp"

#include <mlir/IR/BuiltinOps.h>

namespace quadrel::compiler::tiled {

/// Sets the buffers, the homes and the steps of `program` from an allocated module. The program has
/// its inputs, its remotes and its preparation function already. Each exchange is expanded into its
/// runs. Weights and homes are left with no tiles.
void exportSteps(mlir::ModuleOp module, TransferCache &transfers, tile::Program &program);

} // namespace quadrel::compiler::tiled
