#pragma once

#include "compiler/Options.hpp"
#include "compiler/shard/Spreading.hpp"
#include "lib/ir/Module.hpp"
#include "lib/storage/Cache.hpp"
#include "lib/tile/System.hpp"

namespace quadrel::session {

/// What compileSystem() gives, from the cache if it is there. One that is only to be measured may
/// come with its code.
std::shared_ptr<const tile::System> systemForTiles(const ir::Module &module, const Target &target,
                                                   const compiler::Options &options,
                                                   const compiler::Spreading &spreading,
                                                   const Cache &cache);

} // namespace quadrel::session
