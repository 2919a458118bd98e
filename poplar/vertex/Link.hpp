#pragma once

#include "poplar/mapped/Graph.hpp"
#include "poplar/vertex/Llvm.hpp"

#include <set>

namespace quadrel::vertex {

/// The function (state, worker) that runs a class's compute(), and returns its result.
std::string entryOf(mapped::Index vertexClass);

/// One optimised module with an entry for each of the classes. All that it leaves undefined are
/// quadrelField, printf, and the functions that the two tests below accept.
std::unique_ptr<llvm::Module> linkVertices(Context &context, const mapped::Graph &graph,
                                           const std::set<mapped::Index> &classes);

/// Whether it is one of <math.h>'s, for floats or for doubles.
bool isMathFunction(llvm::StringRef name);
/// Whether it reports a failed assertion, or the like, and never returns.
bool isAbort(llvm::StringRef name);

} // namespace quadrel::vertex
