#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace quadrel::cli {

/// The folder that holds bin, include and lib.
std::filesystem::path installation();

/// A silent process prints nothing and writes no result. Of a job's ranks, all but the first are.
void setSilent(bool silent);
bool isSilent();

std::string lowerCase(std::string text);
/// In lower case, with its dot.
std::string extensionOf(const std::filesystem::path &path);

/// Throws an InputError that names the file.
std::string readFile(const std::filesystem::path &path);

/// Throws an InputError if `path` plainly cannot be written, so that no work is done in vain.
void requireWritable(const std::filesystem::path &path);

/// Takes a file's bytes, a piece at a time.
using Sink = std::function<void(std::string_view)>;

/// Replaces the file as an AtomicFile does; "-" is standard output.
void writeFile(const std::filesystem::path &path, const std::function<void(const Sink &)> &fill);
void writeFile(const std::filesystem::path &path, const std::string &bytes);

} // namespace quadrel::cli
