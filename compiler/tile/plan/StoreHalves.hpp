#pragma once

#include "compiler/kernel/Kernel.hpp"

namespace quadrel::compiler {

/// Mixed precision widens many an activation once, for several readers. A tile's pointwise work and
/// its reductions widen as they load, so this stores such a tensor as the half that it was.
void storeHalves(KernelProgram &program);

} // namespace quadrel::compiler
