#pragma once

#include "compiler/kernel/Kernel.hpp"
#include "lib/cuda/Gpu.hpp"

namespace quadrel::compiler::gpu {

/// Gives products and attention operands that fast kernels can read: strided, aligned to 16 bytes,
/// and consecutive along the axis that is summed, which is padded with zeros to match. Weights are
/// rearranged in the preparation function, and other tensors by an added kernel. A bound
/// parameter for which isDepthMajor() holds is left to productCandidates().
///
/// A convolution also gets two or three spatial axes; with a window of one pixel it becomes a
/// Contract; and with few channels, neighbouring pixels are folded into them. Every Scatter
/// comes to reuse its data, or a copy of it.
///
/// In training on Hopper, an operand for which isTurned() holds stays as it lies, unless it is a
/// constant. The operands of a WeightGradient on Hopper get the form of a convolution's; its result
/// keeps its shape.
void arrangeOperands(KernelProgram &program, const cuda::Gpu &gpu, bool isTraining);

/// The operand as a value of the preparation function, if it reads all of a weight once.
std::optional<ir::Value> asPrepared(const KernelProgram &program, const Operand &operand);

} // namespace quadrel::compiler::gpu
