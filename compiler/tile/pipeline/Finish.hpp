#pragma once

#include "compiler/tile/plan/LowerProgram.hpp"

#include <mlir/IR/BuiltinOps.h>

namespace quadrel::compiler::tiled {

/// How much of each tile may hold what is on its way, while the tiles work. With none, they wait.
struct InFlight {
  /// To and from Streaming Memory; and over the links, and to and from the host.
  int64_t streamingBytes = 0;
  int64_t linkBytes = 0;
};

/// Takes a module that a Recorder wrote to a program with addresses, but with no bitcode. `program`
/// has its target, its ports and its preparation function already.
void finishProgram(mlir::ModuleOp module, Lowered lowered, TransferCache &transfers,
                   InFlight inFlight, tile::Program &program);

} // namespace quadrel::compiler::tiled
