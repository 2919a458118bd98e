#pragma once

#include "onnx-import/Segment.hpp"

#include <fmt/core.h>

namespace quadrel::importer {

/// The error for an input that fails its check, whether the host or a GPU has looked at it.
inline std::string indexFault(const Segment::IndexCheck &check, int64_t position, int64_t index) {
  return fmt::format("{}: the index {}, at position {} of the input '{}', is out of range for an "
                     "axis of size {}",
                     check.node, index, position, check.input, check.rows);
}

} // namespace quadrel::importer
