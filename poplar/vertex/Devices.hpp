// Completes guarded vertices for a device. Both entries are named tile::vertexEntry.
#pragma once

#include "poplar/vertex/Llvm.hpp"

namespace quadrel::vertex {

/// The entry is called as a tile's codelet is, with a Frame for its memory and the HostServices for
/// its state. It runs the vertex's workers in turn.
std::string hostBitcodeOf(Context &context, llvm::Module &module);

/// For sm_75 and later. Throws a DeviceError if the vertices need NVIDIA's libdevice, and it is
/// missing.
std::string ptxOf(Context &context, llvm::Module &module);

} // namespace quadrel::vertex
