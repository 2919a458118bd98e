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

/// A system in which each of the target's chips, two or more, replaces its own vector by all of
/// them combined. Chip i's is the mutable parameter i, of which the first `size` elements count.
tile::System compileAllReduce(int64_t size, const Target &target, DType type = DType::F32,
                              ir::Combine combine = ir::Combine::Sum, bool generateCode = true);

} // namespace quadrel::compiler
