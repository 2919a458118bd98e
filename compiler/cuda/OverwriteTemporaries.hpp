#pragma once

#include "compiler/cuda/Inline.hpp"

#include <functional>

namespace quadrel::compiler::gpu {

using KernelTest = std::function<bool(const Kernel &)>;

/// Lets the large result of each kernel that passes the test take over the memory of an extra that
/// nothing reads afterwards.
void overwriteTemporaries(KernelProgram &program, const InlinedTensors &inlined,
                          const KernelTest &mayOverwrite);

} // namespace quadrel::compiler::gpu
