// What the Python package asks of the plug-in, beside PJRT.
#pragma once

#include "quadrel/Report.hpp"

#include <map>

namespace quadrel::pjrt {

/// Sets options as SessionOptions::change does, over those of the environment. Throws an InputError
/// if one is wrong, or if the device is in use already.
QUADREL_API void configure(const std::map<std::string, std::vector<std::string>> &options);

/// Of the last execution. Throws an Error before the first.
QUADREL_API Report lastReport();

} // namespace quadrel::pjrt
