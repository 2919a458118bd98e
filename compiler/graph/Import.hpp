#pragma once

#include "compiler/graph/dialect/Dialect.hpp"
#include "lib/ir/Function.hpp"

namespace quadrel::compiler::graph {

/// The function as graph ops, with its calls inlined. Loads the dialects that it needs.
mlir::OwningOpRef<FuncOp> importFunction(mlir::MLIRContext &context, const ir::Function &function);

/// Builds a function's nodes in place, and gives its outputs. A node with no source gets
/// `location`.
SmallVector<Value> importNodes(mlir::OpBuilder &builder, mlir::Location location,
                               const ir::Function &function, ValueRange arguments);

/// Builds, just before `op` and with its sources, the value that `build` makes of `arguments`.
using BuildValue = llvm::function_ref<ir::Value(const std::vector<ir::Value> &)>;
Value importBefore(Operation *op, ValueRange arguments, BuildValue build);

} // namespace quadrel::compiler::graph
