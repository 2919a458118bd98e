#pragma once

#include "compiler/kernel/Kernel.hpp"

namespace quadrel::compiler {

/// Decides which tensors overwrite others, and sets every TensorInfo::reuses accordingly. A step
/// that reads the old value moves ahead of the update, with the steps that it depends on. One that
/// cannot, because it needs the new value too, reads a copy of the part that it needs; if it needs
/// all, the update is not done in place. Values that change places, as in a swap, are copied.
///
/// It may run again after a back end has rewritten the program.
///
/// Throws an InputError if an output is a scatter into the parameter that it overwrites, and that
/// would take a copy of the whole parameter.
void updateInPlace(KernelProgram &program);

} // namespace quadrel::compiler
