// Questions about the steps of a kernel program, and the simple kernels that the back end adds.
#pragma once

#include "compiler/kernel/Kernel.hpp"

#include <functional>

namespace quadrel::compiler::gpu {

/// The most tensors that one kernel joins, sums or reads through inlined kernels. Each is a pointer
/// among its parameters, which have 4 KiB.
constexpr size_t mostOperands = 256;

/// Those of nested blocks too.
void forEachOperand(const Step &step, const std::function<void(const Operand &)> &visit);
/// Those of a product or an attention. Other kernels have none.
int64_t multiplyAddsOf(const Kernel &kernel);

TensorId addTensor(KernelProgram &program, TensorInfo tensor);

/// A kernel that stores an operand densely.
Kernel copyKernel(const Operand &operand, DType type, TensorId result);
/// A kernel that stores its anchor's result, with nothing fused.
Kernel plainKernel(Anchor anchor, std::vector<Operand> inputs, const TensorType &type,
                   TensorId result);
/// The kernel's body alone, on an anchor that is already in `sums`, in the type of its accumulator.
Kernel bodyOn(Kernel kernel, TensorId sums);

} // namespace quadrel::compiler::gpu
