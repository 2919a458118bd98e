#pragma once

#include "compiler/graph/dialect/Dialect.hpp"
#include "compiler/kernel/Kernel.hpp"

namespace quadrel::compiler::graph {

/// The fused function as plain data. `source`, which it was imported from, names the ports.
KernelProgram exportProgram(FuncOp function, const ir::Module &source);

} // namespace quadrel::compiler::graph
