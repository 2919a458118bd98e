// A module as JSON. docs/formats.md gives the schema, which only grows: an op and its attributes go
// by name, and an attribute at its default is left out. So a file opens in every later release, and
// in every earlier one that knows what the file uses.
#pragma once

#include "lib/frontend/FrontEnd.hpp"

namespace quadrel::frontend {

struct NamedModule {
  std::string name;
  ir::Module module;
  /// As in a Segment. If there are any, the last output is no port.
  std::vector<std::string> faults;
};

/// Leaves Packed::section empty.
Packed writeModule(const NamedModule &named, int64_t alignment);

/// Checks every node. Large constants stay in `data` until they are read. Throws Unsupported for an
/// op or an attribute that this release lacks.
NamedModule readModule(const std::string &text, const ByteRange &data);

} // namespace quadrel::frontend
