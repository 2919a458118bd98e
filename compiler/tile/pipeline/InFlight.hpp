// What the passes that overlap transfers with compute share. A transfer holds its buffers for as
// long as it is in flight, and each step has only so much room for those.
#pragma once

#include "compiler/tile/dialect/Dialect.hpp"

#include <llvm/ADT/SetVector.h>

namespace quadrel::compiler::tiled {

using Buffers = llvm::SmallSetVector<mlir::Value, 4>;

/// On one tile.
inline int64_t bytesOf(const Buffers &buffers) {
  int64_t bytes = 0;
  for (const mlir::Value buffer : buffers)
    bytes += layoutOf(buffer).blockElements() *
             mlir::cast<BufferType>(buffer.getType()).getElementBytes();
  return bytes;
}

/// No transfer is in flight across a branch or a loop.
inline bool isControl(mlir::Operation *step) { return mlir::isa<IfOp, WhileOp>(step); }

inline std::vector<mlir::Operation *> stepsOf(mlir::Block &block) {
  std::vector<mlir::Operation *> steps;
  for (mlir::Operation &op : block)
    if (op.getNumRegions() > 0)
      steps.push_back(&op);
  return steps;
}

/// Visits the block, and then the bodies of its branches and loops.
inline void forEachBlock(mlir::Block &block, llvm::function_ref<void(mlir::Block &)> visit) {
  visit(block);
  for (mlir::Operation &step : block)
    if (isControl(&step))
      for (mlir::Region &region : step.getRegions())
        forEachBlock(region.front(), visit);
}

} // namespace quadrel::compiler::tiled
