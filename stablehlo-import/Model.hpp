// The StableHLO front end. This is the one header of the folder that others include.
#pragma once

#include "lib/frontend/FrontEnd.hpp"

namespace quadrel::stablehlo {

constexpr const char *packedSection = "model.mlirbc";

/// Whether the bytes start as MLIR's bytecode does.
bool hasMagic(const ByteRange &bytes);

/// Opens a portable artifact. `path` is the file that holds it, or is empty.
std::shared_ptr<const frontend::FrontEnd> open(const ByteRange &bytes,
                                               const std::filesystem::path &path);

/// From an output to the input whose buffer the program lets it take over. It is empty for a model
/// of another front end.
std::map<size_t, size_t> donationsOf(const frontend::FrontEnd &model);

} // namespace quadrel::stablehlo
