#pragma once

#include "compiler/kernel/Kernel.hpp"
#include "runtime/Executable.hpp"

namespace quadrel::test {

/// Makes a call to the other processes, and gives a result of that type. `from` is empty where this
/// process only receives.
using Communicator = std::function<Array(const compiler::Communicate &call, const Array &from,
                                         const TensorType &to)>;

/// Runs a program with the reference evaluator, and throws where it breaks Kernel.hpp's contract.
std::unique_ptr<runtime::Executable> interpret(compiler::KernelProgram program,
                                               Communicator communicator = {});

} // namespace quadrel::test
