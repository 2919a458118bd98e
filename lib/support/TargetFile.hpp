#pragma once

#include "quadrel/Target.hpp"

#include <istream>

namespace quadrel {

/// Reads the text of a target file. The target has `name` unless the text gives one. Throws an
/// InputError, or Unsupported for a later format.
Target readTarget(std::istream &text, const std::string &name);

} // namespace quadrel
