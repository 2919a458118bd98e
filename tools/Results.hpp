// Keeps the files that a command writes apart from each other, and from those that it reads.
#pragma once

#include "tools/Arguments.hpp"

#include <filesystem>

namespace quadrel::cli {

/// Before any work: throws an InputError if a result cannot be written, or would replace another,
/// a target file or a report that is compared.
void checkResults(const Arguments &arguments);

/// Call this for every other file that a command reads. Throws an InputError, which calls the file
/// `role`, if a result names it, through any link.
void requireNotResult(const Arguments &arguments, const std::filesystem::path &file,
                      std::string_view role);
/// Likewise for a value of --target, which may be a name.
void requireTargetNotResult(const Arguments &arguments, const std::string &target);

} // namespace quadrel::cli
