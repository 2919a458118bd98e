#pragma once

#include "poplar/api/Access.hpp"
#include "poplar/compiler/Compile.hpp"

namespace quadrel::detail {

/// The options, with those of POPLAR_ENGINE_OPTIONS in their place where it has them.
OptionFlags withEnvironment(OptionFlags options);

/// Heeds the options that change a graph's results. Throws Unsupported for one that cannot be
/// heeded, and for such a floating-point behaviour.
mapped::CompileOptions compileOptionsOf(const SharedGraph &graph, const OptionFlags &options);

} // namespace quadrel::detail
