#pragma once

#include "compiler/Options.hpp"
#include "compiler/shard/Spreading.hpp"
#include "lib/ir/Module.hpp"
#include "lib/tile/System.hpp"

namespace quadrel::compiler {

/// Compiles a module for the SRAM of one chip. If no plan fits, it returns the one
/// that came nearest, and tile::measure() says what is wrong with it.
tile::Program compileForTiles(const ir::Module &module, const Target &target,
                              const Options &options);

/// The same for the target's devices and its Streaming Memory.
tile::System compileSystem(const ir::Module &module, const Target &target, const Options &options,
                           const Spreading &spreading);

/// A system in which each of the target's chips, two or more, replaces its own vector by the sum of
/// them all. Chip i's is the mutable parameter i, of which the first `size` f32s count.
tile::System compileAllReduce(int64_t size, const Target &target);

} // namespace quadrel::compiler
