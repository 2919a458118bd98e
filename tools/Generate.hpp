// Language models are traced and driven by the Python package, which these commands start.
#pragma once

#include "tools/Arguments.hpp"

namespace quadrel::cli {

/// Whether `check` is asked about generating text.
bool checksGeneration(const Arguments &arguments);
/// Delivers the report, and returns its JSON.
std::string checkGeneration(const Arguments &arguments);

} // namespace quadrel::cli
