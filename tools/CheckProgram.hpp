#pragma once

#include "tools/Arguments.hpp"

#include <filesystem>
#include <functional>

namespace quadrel::cli {

/// Runs a C++ or Python program as far as its first Engine, delivers the report of that graph, and
/// returns its JSON. Throws what compiling the graph threw.
std::string checkProgram(const Arguments &arguments);

/// Likewise for any command that leaves its results in a folder, as the files json, summary, page,
/// trace and error. `commandFor` is given that folder.
using CommandFor = std::function<std::vector<std::string>(const std::filesystem::path &)>;
std::string checkInChild(const Arguments &arguments, const CommandFor &commandFor);

/// A command as exec takes it.
std::vector<char *> wordsOf(const std::vector<std::string> &command);

} // namespace quadrel::cli
