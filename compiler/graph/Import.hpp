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

} // namespace quadrel::compiler::graph
