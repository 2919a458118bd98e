// Says where an error arose.
#pragma once

#include "onnx-import/Syntax.hpp"
#include "quadrel/Error.hpp"

#include <fmt/core.h>

namespace quadrel::importer {

inline std::string describe(const Node &node) {
  return fmt::format("node '{}' ({})", node.name, node.op);
}

template <typename Work> auto inContextOf(const Node &node, const Work &work) {
  return inContext([&] { return describe(node); }, work);
}

} // namespace quadrel::importer
