#include "tools/Files.hpp"

#include "quadrel/AtomicFile.hpp"
#include "quadrel/Error.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fmt/core.h>
#include <memory>
#include <sys/stat.h>
#include <unistd.h>

namespace quadrel::cli {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE *)>;

/// Says what the last call failed to do, and why.
std::string cannot(std::string_view verb, const fs::path &path) {
  return fmt::format("cannot {} {}: {}", verb, path.string(), std::strerror(errno));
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

bool silence = false;

} // namespace

void setSilent(bool silent) { silence = silent; }
bool isSilent() { return silence; }

fs::path installation() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
}

std::string lowerCase(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

std::string extensionOf(const fs::path &path) { return lowerCase(path.extension()); }

std::string readFile(const fs::path &path) {
  const File file(std::fopen(path.c_str(), "rb"), std::fclose);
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

void writeFile(const fs::path &path, const std::function<void(const Sink &)> &fill) {
  if (silence)
    return;
  if (std::FILE *stream = path == "-" ? stdout : standardStreamAt(path)) {
    fill([&](std::string_view bytes) {
      if (std::fwrite(bytes.data(), 1, bytes.size(), stream) != bytes.size() ||
          std::fflush(stream) != 0)
        throw Error(cannot("write", path == "-" ? "standard output" : path));
    });
    return;
  }
  AtomicFile file(path);
  fill([&](std::string_view bytes) { file.write(bytes); });
  file.sync();
  file.commit();
}

void writeFile(const fs::path &path, const std::string &bytes) {
  writeFile(path, [&](const Sink &sink) { sink(bytes); });
}

} // namespace quadrel::cli
