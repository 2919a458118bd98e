#pragma once

#include "quadrel/Target.hpp"

namespace quadrel {

/// The chips and pods that have names. The first is the default.
const std::vector<Target> &builtInTargets();

} // namespace quadrel
