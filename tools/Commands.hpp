#pragma once

#include "quadrel/Ranks.hpp"
#include "tools/Arguments.hpp"

namespace quadrel::cli {

/// Parses the arguments and runs the command that they name. Throws what the command throws.
/// A command that uses devices first joins its job, in `ranks`.
Status runCommandLine(int argc, char **argv, std::optional<Ranks> &ranks);

Status checkCommand(const Arguments &arguments);
Status runCommand(const Arguments &arguments);
Status generateCommand(const Arguments &arguments);
Status benchCommand(const Arguments &arguments);
Status compileCommand(const Arguments &arguments);
Status inspectCommand(const Arguments &arguments);
Status diffCommand(const Arguments &arguments);
Status targetsCommand(const Arguments &arguments);
Status devicesCommand(const Arguments &arguments);
Status configCommand(const Arguments &arguments);

} // namespace quadrel::cli
