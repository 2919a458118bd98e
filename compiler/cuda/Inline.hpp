#pragma once

#include "compiler/kernel/Kernel.hpp"

#include <map>

namespace quadrel::compiler::gpu {

class Context;

/// Tensors that are never stored, each with the kernel that defines it. That may read others.
using InlinedTensors = std::map<TensorId, Kernel>;

/// The kernels of the other anchors read an input many times, or with no help from a view.
bool readsInputsOnce(const Anchor &anchor);
/// Whether the kernel does nothing but convert its one extra.
bool isConversion(const Kernel &kernel);

/// Removes each Elementwise, Assemble or Gather kernel whose one reader can compute its elements as
/// it reads them: a cast before a pad, the two concats of a roll, the taps of a resize.
InlinedTensors inlineProducers(KernelProgram &program, const Context &context);

} // namespace quadrel::compiler::gpu
