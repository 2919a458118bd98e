// Takes a module through a compiler. Nothing here needs a device.
#pragma once

#include "compiler/Options.hpp"
#include "lib/cuda/Program.hpp"
#include "lib/ir/Module.hpp"
#include "lib/storage/Cache.hpp"
#include "lib/tile/System.hpp"
#include "quadrel/SessionOptions.hpp"

namespace quadrel::session {

// All of these take resolved options.

std::shared_ptr<const tile::System> systemFor(const ir::Module &module,
                                              const SessionOptions &options,
                                              const compiler::Options &compiling,
                                              const Cache &cache);
cuda::Program programFor(const ir::Module &module, const cuda::Gpu &gpu,
                         const SessionOptions &options, const compiler::Options &compiling);

/// Takes through the cache all the code that loading the module would need. `arch` may name a GPU.
/// Returns whether the module fits.
bool precompile(const ir::Module &module, const SessionOptions &options, const std::string &arch,
                const Cache &cache);

/// What a module would cost on tiles. It generates no code.
Report estimate(const ir::Module &module, const SessionOptions &options, const Cache &cache);

/// The compiler's text after a phase: for the GPU `arch` if there is one, and otherwise for tiles.
std::string textAfter(compiler::Phase phase, const ir::Module &module,
                      const SessionOptions &options, const std::optional<std::string> &arch);

} // namespace quadrel::session
