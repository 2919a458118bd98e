#pragma once

#include "lib/tile/ComputeSet.hpp"
#include "poplar/mapped/View.hpp"
#include "poplar/vertex/Llvm.hpp"

namespace quadrel::vertex {

/// Puts a check before each access, integer division and abort in linked vertices, and returns
/// their sites. A write must stay in the field that its pointer came from. A read may pass the end
/// of a tensor's field, as vector loops on the chip do, and must stay on the tile.
///
/// The module then defines `void @quadrel.run(ptr frame, i32 worker)`, and needs a device to define
///
///   ptr @quadrel.frame()                                    the Frame of the running vertex
///   i1 @quadrel.on_stack(ptr address)                       whether it is in that vertex's stack
///   void @quadrel.fail(i64 site, ptr address, ptr field)    which ends that vertex
tile::VertexCode guard(Context &context, llvm::Module &module,
                       const std::vector<mapped::Index> &classes);

} // namespace quadrel::vertex
