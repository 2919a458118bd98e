// The front end of a model that is one module already, such as the public builder makes.
#pragma once

#include "lib/frontend/ModuleText.hpp"

namespace quadrel::frontend {

/// Packed::section for such a model.
inline constexpr const char *moduleSection = "module.json";

/// Its Port::typeName is in ONNX Runtime's words, whatever the front end.
Port portOf(const std::string &name, const TensorType &type);

/// The module's parameters and outputs are its ports, by their names. Throws an InputError if a
/// name repeats, or if the module breaks the rules of ir::Module.
std::shared_ptr<const FrontEnd> modelOf(NamedModule named);

/// Opens what its pack() gave. `path` is the file that holds them, or is empty.
std::shared_ptr<const FrontEnd> openPackedModule(const ByteRange &module, const ByteRange &data,
                                                 const std::filesystem::path &path);

} // namespace quadrel::frontend
