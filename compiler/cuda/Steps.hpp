// What the CUDA back end asks of kernels, beyond the questions that both back ends share.
#pragma once

#include "compiler/kernel/Steps.hpp"

namespace quadrel::compiler::gpu {

/// The most tensors that one kernel joins, sums or reads through inlined kernels. Each is a pointer
/// among its parameters, which have 4 KiB.
constexpr size_t mostOperands = 256;

/// Those of a product or an attention. Other kernels have none.
int64_t multiplyAddsOf(const Kernel &kernel);

} // namespace quadrel::compiler::gpu
