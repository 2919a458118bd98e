// From a source file of vertices to their descriptions and their code. Clang compiles it twice: the
// debug information of the first run names the classes and their fields, and the second run adds a
// function for each class that calls its compute().
#pragma once

#include "lib/tile/VertexClass.hpp"

namespace quadrel::vertex {

struct Codelets {
  /// Unoptimised, so that it serves the host and a GPU.
  std::string bitcode;
  std::vector<tile::VertexClass> classes;
};

/// Compiles a source file, or reads one that saveCodelets() wrote. Throws a CodeletError, or
/// Unsupported for IPU assembly.
std::vector<Codelets> loadCodelets(const std::string &path, const std::vector<std::string> &flags,
                                   int64_t workers);
Codelets compileCodeletText(const std::string &text, const std::vector<std::string> &flags,
                            int64_t workers);
void saveCodelets(const std::vector<Codelets> &all, const std::string &path);

} // namespace quadrel::vertex
