#pragma once

#include "compiler/Options.hpp"
#include "compiler/shard/Spreading.hpp"
#include "quadrel/SessionOptions.hpp"

#include <optional>

namespace quadrel::session {

/// The options with their defaults settled. Throws for a value that is wrong or is Unsupported.
SessionOptions resolve(SessionOptions options);

/// The GPU that the options choose, if any.
std::optional<int> gpuOrdinal(const SessionOptions &options);

compiler::Options compilerOptions(const SessionOptions &options);
compiler::Phase phaseNamed(const std::string &name);

/// Names and values for SessionOptions::set, which give the options again, but for the target and
/// the sizes. A name may repeat.
using Settings = std::vector<std::pair<std::string, std::string>>;
Settings settingsOf(const SessionOptions &options);

/// The options as a report gives them.
std::map<std::string, std::string> describe(const SessionOptions &options);

compiler::Spreading spreadingOf(const SessionOptions &options);

} // namespace quadrel::session
