#pragma once

#include "compiler/tile/plan/LowerProgram.hpp"

#include <mlir/IR/BuiltinOps.h>

namespace quadrel::compiler::tiled {

/// Takes a module that a Recorder wrote to a program with addresses, but with no bitcode. `program`
/// has its target, its ports and its preparation function already. If `inFlightBytes` is set,
/// Streaming Memory works while the tiles do, in that much of each.
void finishProgram(mlir::ModuleOp module, Lowered lowered, TransferCache &transfers,
                   std::optional<int64_t> inFlightBytes, tile::Program &program);

} // namespace quadrel::compiler::tiled
