#pragma once

#include "compiler/kernel/Steps.hpp"

#include <functional>
#include <map>

namespace quadrel::compiler {

/// The tensors that a step reads and does not make itself, in ascending order.
std::vector<TensorId> outerReadsOf(const Step &step);

/// Visits the kernels of a block, and those of the blocks within it.
void forEachKernel(const Block &block, const std::function<void(const Kernel &)> &visit);

/// From a step of the main block, to the outputs that overwrite their parameters just after it: as
/// soon as the new value is made and the old one has been read. The key is the number of steps for
/// those that must wait until the other outputs have left.
std::map<int64_t, Axes> scheduleOverwrites(const KernelProgram &program);

} // namespace quadrel::compiler
