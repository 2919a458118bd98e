#pragma once

#include "lib/tile/VertexClass.hpp"

namespace llvm {
class Module;
}

namespace quadrel::vertex {

struct FoundClass {
  /// Its `initial` is all zeros.
  tile::VertexClass description;
  /// As C++ source names it.
  std::string spelling;
  bool isMultiVertex = false;
};

/// The classes in a module's debug information that derive from Vertex or MultiVertex, and have a
/// compute(). Throws a CodeletError for a field of a type that no vertex can have.
std::vector<FoundClass> findVertexClasses(const llvm::Module &module);

} // namespace quadrel::vertex
