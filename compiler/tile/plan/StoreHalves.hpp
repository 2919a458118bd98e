#pragma once

#include "compiler/kernel/Kernel.hpp"

namespace quadrel::compiler {

/// Mixed precision widens many an activation once, for several readers. A tile's pointwise work and
/// its reductions widen as they load, so this stores such a tensor as the half that it was.
///
/// A table that is cast to a half anyway, as one that is tied to the last layer is, has its rows
/// gathered from that cast. Its f32 master is then needed only for the update.
void storeHalves(KernelProgram &program);

} // namespace quadrel::compiler
