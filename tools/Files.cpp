#include "tools/Files.hpp"

#include "quadrel/Error.hpp"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <fmt/core.h>
#include <memory>
#include <sys/stat.h>
#include <unistd.h>

namespace quadrel::cli {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE *)>;

File open(const fs::path &path, const char *mode) {
  return {std::fopen(path.c_str(), mode), std::fclose};
}

/// Says what the last call failed to do, and why.
std::string cannot(std::string_view verb, const fs::path &path) {
  return fmt::format("cannot {} {}: {}", verb, path.string(), std::strerror(errno));
}

bool put(std::FILE *file, const std::string &bytes) {
  return file != nullptr && std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
         std::fflush(file) == 0;
}

bool isDeviceOrPipe(const fs::path &path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

/// Standard output or error, if that is the file at `path`. With `--json /dev/stdout >> log`,
/// replacing the file would lose the log.
std::FILE *standardStreamAt(const fs::path &path) {
  struct stat named{};
  struct stat held{};
  for (std::FILE *stream : {stdout, stderr})
    if (stat(path.c_str(), &named) == 0 && fstat(fileno(stream), &held) == 0 &&
        named.st_dev == held.st_dev && named.st_ino == held.st_ino)
      return stream;
  return nullptr;
}

/// A file with no name, of which a killed process leaves nothing. Null where there can be none.
File unnamedFileIn(const fs::path &folder) {
  const int file = access("/proc/self/fd", X_OK) == 0
                       ? ::open(folder.c_str(), O_RDWR | O_CLOEXEC | O_TMPFILE, 0666)
                       : -1;
  return {file < 0 ? nullptr : fdopen(file, "r+b"), std::fclose};
}

bool silence = false;

} // namespace

void setSilent(bool silent) { silence = silent; }
bool isSilent() { return silence; }

fs::path installation() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
}

std::string readFile(const fs::path &path) {
  const File file = open(path, "rb");
  std::string bytes;
  std::string block(1 << 16, '\0');
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0)
    bytes.append(block, 0, std::fread(block.data(), 1, block.size(), file.get()));
  if (!file || std::ferror(file.get()) != 0)
    throw InputError(cannot("read", path));
  return bytes;
}

void requireWritable(const fs::path &path) {
  if (silence || path == "-" || isDeviceOrPipe(path))
    return;
  if (std::error_code ignored; fs::is_directory(path, ignored))
    throw InputError(fmt::format("cannot write {}: it is a folder", path.string()));
  if (access((fs::absolute(path).parent_path() / ".").c_str(), W_OK) != 0)
    throw InputError(cannot("write", path));
}

void replaceFile(const fs::path &path, const std::function<void(const fs::path &)> &write) {
  if (silence)
    return;
  requireWritable(path);
  if (isDeviceOrPipe(path)) {
    write(path);
    return;
  }
  // A link stays a link.
  const fs::path target = fs::weakly_canonical(fs::absolute(path));
  const fs::path draft = target.parent_path() / fmt::format(".quadrel-{}.tmp", getpid());
  const File unnamed = unnamedFileIn(target.parent_path());
  const fs::path filled =
      unnamed ? fs::path(fmt::format("/proc/self/fd/{}", fileno(unnamed.get()))) : draft;
  std::error_code ignored;
  fs::remove(draft, ignored);
  try {
    write(filled);
    const File file = open(filled, "rb");
    if (fs::exists(target))
      fs::permissions(filled, fs::status(target).permissions(), ignored);
    if (!file || fsync(fileno(file.get())) != 0 ||
        (unnamed &&
         linkat(AT_FDCWD, filled.c_str(), AT_FDCWD, draft.c_str(), AT_SYMLINK_FOLLOW) != 0) ||
        std::rename(draft.c_str(), target.c_str()) != 0)
      throw Error(cannot("write", path));
  } catch (...) {
    fs::remove(draft, ignored);
    throw;
  }
}

void writeFile(const fs::path &path, const std::string &bytes) {
  if (std::FILE *stream = path == "-" ? stdout : standardStreamAt(path)) {
    if (!silence && !put(stream, bytes))
      throw Error(cannot("write", path == "-" ? "standard output" : path));
    return;
  }
  replaceFile(path, [&](const fs::path &draft) {
    if (const File file = open(draft, "wb"); !put(file.get(), bytes))
      throw Error(cannot("write", path));
  });
}

} // namespace quadrel::cli
