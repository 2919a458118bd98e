#pragma once

#include "compiler/tile/plan/TransferCache.hpp"
#include "lib/tile/Program.hpp"

#include <mlir/IR/BuiltinOps.h>

namespace quadrel::compiler::tiled {

/// Sets the buffers and the steps of `program`, which has its inputs and its preparation function
/// already, from an allocated module. Each exchange is expanded into its runs. Weights are left
/// with no tiles.
void exportSteps(mlir::ModuleOp module, TransferCache &transfers, tile::Program &program);

} // namespace quadrel::compiler::tiled
