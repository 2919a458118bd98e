#pragma once

#include "compiler/kernel/Kernel.hpp"
#include "runtime/Executable.hpp"

namespace quadrel::test {

/// May give the result of a kernel in its stead, from the tensors so far.
using Substitute = std::function<std::optional<Array>(
    compiler::TensorId result, const std::vector<std::optional<Array>> &tensors)>;

/// Runs a program with the reference evaluator, and throws where it breaks Kernel.hpp's contract.
std::unique_ptr<runtime::Executable> interpret(compiler::KernelProgram program,
                                               Substitute substitute = {});

} // namespace quadrel::test
