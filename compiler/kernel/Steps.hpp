// Questions about the steps of a kernel program, and the simple kernels that passes add to one.
#pragma once

#include "compiler/kernel/Kernel.hpp"

#include <functional>
#include <set>

namespace quadrel::compiler {

/// Everything that a step reads, in its nested blocks too.
void forEachOperand(const Step &step, const std::function<void(const Operand &)> &visit);
void editOperands(Step &step, const std::function<void(Operand &)> &edit);
/// For a loop, these are its carried tensors.
const std::vector<TensorId> &resultsOf(const Step &step);

/// Whether the operand is all of its tensor, in order, in any shape.
bool readsWhole(const KernelProgram &program, const Operand &operand);
/// Whether the kernel is a Scatter with no fused work.
bool isPlainScatter(const Kernel &kernel);
/// Null unless the step is a kernel with that anchor.
const Communicate *communicationOf(const Step &step);
/// The tensor whose memory this one lies in: the end of its chain of `reuses`, perhaps itself.
TensorId ownerOf(const KernelProgram &program, TensorId tensor);
/// The tensors of the resident and mutable parameters.
std::set<TensorId> boundTensorsOf(const KernelProgram &program);

/// The new tensor has memory of its own, whatever `tensor.reuses` says.
TensorId addTensor(KernelProgram &program, TensorInfo tensor);

/// A kernel that stores an operand densely.
Kernel copyKernel(const Operand &operand, DType type, TensorId result);
/// A kernel that stores its anchor's result, with nothing fused.
Kernel plainKernel(Anchor anchor, std::vector<Operand> inputs, const TensorType &type,
                   TensorId result);

/// The kernel's fused work alone, for an anchor whose result is already in a tensor.
Kernel bodyOn(Kernel kernel, TensorId anchor);

} // namespace quadrel::compiler
