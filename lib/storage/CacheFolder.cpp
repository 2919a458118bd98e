// An entry's file is a seal, and then the value. Listing the folder at each store would be slow, so
// a ledger grows by one byte for each page stored, and the folder is listed when that says "full".

#include "lib/storage/CacheFolder.hpp"

#include "lib/storage/Digest.hpp"
#include "lib/support/Types.hpp"
#include "quadrel/AtomicFile.hpp"
#include "quadrel/Error.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <utility>

namespace quadrel {
namespace {

namespace fs = std::filesystem;

constexpr int64_t page = 4096;
constexpr std::string_view entryExtension = ".entry";

/// It covers the name too, so that one entry cannot pass for another.
std::string sealOf(const std::string &name, std::string_view value) {
  return digest(name + digest(value));
}

std::string variable(const char *name) {
  const char *value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool onlyThisUserWrites(const struct stat &status) {
  return status.st_uid == ::geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// Makes the folder, and those above it that are missing, for this user alone.
void makePrivateFolders(const fs::path &path) {
  fs::path folder;
  for (const fs::path &part : path)
    ::mkdir((folder /= part).c_str(), S_IRWXU);
}

/// Shuts other users out of a folder of this user's that Quadrel itself has named.
void makePrivate(const fs::path &folder) {
  if (struct stat status{}; ::lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
                            status.st_uid == ::geteuid() &&
                            (status.st_mode & ~S_IRWXU & ACCESSPERMS) != 0)
    ::chmod(folder.c_str(), status.st_mode & S_IRWXU);
}

using File = std::unique_ptr<std::FILE, int (*)(std::FILE *)>;

/// Null unless it is a regular file that only this user can have written. The open file is what is
/// examined, so nothing can take its place meanwhile.
File openPrivate(const fs::path &path, int flags, const char *mode, struct stat &status) {
  const int descriptor =
      ::open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR);
  File file(descriptor < 0 ? nullptr : ::fdopen(descriptor, mode), std::fclose);
  if (file &&
      !(::fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && onlyThisUserWrites(status)))
    file.reset();
  return file;
}

} // namespace

std::optional<CacheFolder> CacheFolder::ofEnvironment() {
  if (const char *chosen = std::getenv("QUADREL_CACHE"))
    return *chosen == '\0' ? std::nullopt : std::optional(CacheFolder(chosen));
  fs::path caches = variable("XDG_CACHE_HOME");
  if (const fs::path home = variable("HOME"); caches.empty() && !home.empty())
    caches = home / ".cache";
  if (caches.empty())
    return std::nullopt;
  makePrivate(caches / "quadrel");
  return CacheFolder(caches / "quadrel");
}

/// Whether both folders exist, and are this user's alone to write.
bool CacheFolder::isPrivate(bool mayMake) const {
  const auto isPrivateFolder = [](const fs::path &folder) {
    struct stat status{};
    if (::stat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode))
      return false;
    if (onlyThisUserWrites(status))
      return true;
    static std::once_flag said;
    std::call_once(said, [&] {
      std::fputs(fmt::format("quadrel: the cache is off, since another user owns {} or can write "
                             "to it; name a private folder in QUADREL_CACHE\n",
                             folder.string())
                     .c_str(),
                 stderr);
    });
    return false;
  };
  if (mayMake)
    makePrivateFolders(root_);
  if (!isPrivateFolder(root_))
    return false;
  if (mayMake)
    ::mkdir(path_.c_str(), S_IRWXU);
  makePrivate(path_);
  return isPrivateFolder(path_);
}

fs::path CacheFolder::fileOf(const std::string &name) const {
  return (path_ / name).concat(entryExtension);
}

std::optional<std::string> CacheFolder::find(const std::string &name) const {
  if (!isPrivate(/*mayMake=*/false))
    return std::nullopt;
  struct stat status{};
  const File file = openPrivate(fileOf(name), O_RDONLY, "rb", status);
  if (!file || std::cmp_less(status.st_size, digestLength) || status.st_size > capacity_)
    return std::nullopt;
  std::string seal(digestLength, '\0');
  std::string value(status.st_size - digestLength, '\0');
  const auto fill = [&](std::string &text) {
    return std::fread(text.data(), 1, text.size(), file.get()) == text.size();
  };
  if (!fill(seal) || !fill(value) || seal != sealOf(name, value))
    return std::nullopt;
  ::futimens(::fileno(file.get()), nullptr);
  return value;
}

void CacheFolder::store(const std::string &name, std::string_view value) const {
  if (std::ssize(value) > capacity_ / 4 || !isPrivate(/*mayMake=*/true))
    return;
  const fs::path path = fileOf(name);
  std::error_code ignored;
  if (!fs::is_regular_file(fs::symlink_status(path, ignored)))
    fs::remove(path, ignored);
  try {
    AtomicFile file(path, fs::perms::owner_read | fs::perms::owner_write);
    file.write(sealOf(name, value));
    file.write(value);
    file.commit();
  } catch (const Error &) {
    return;
  }
  account(digestLength + value.size());
}

void CacheFolder::account(int64_t bytes) const {
  const fs::path ledger = path_ / "ledger";
  const std::string pages(ceilDiv(bytes, page), '\0');
  struct stat before{};
  const File file = openPrivate(ledger, O_WRONLY | O_APPEND | O_CREAT, "ab", before);
  const bool isNoted = file &&
                       std::fwrite(pages.data(), 1, pages.size(), file.get()) == pages.size() &&
                       std::fflush(file.get()) == 0;
  if (isNoted && before.st_size > 0 && before.st_size + std::ssize(pages) <= capacity_ / page)
    return;
  // Without a ledger that can be trusted, the next store starts a new one.
  if (const int64_t kept = trim(); !file || ::ftruncate(::fileno(file.get()), kept) != 0)
    ::unlink(ledger.c_str());
}

/// Leaves room, so that the next stores need not list the folder. Returns the pages that remain.
int64_t CacheFolder::trim() const {
  struct Entry {
    fs::file_time_type used;
    int64_t pages;
    fs::path path;
  };
  std::vector<Entry> files;
  std::error_code error;
  for (fs::directory_iterator entry(path_, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path extension = entry->path().extension();
    std::error_code gone;
    const int64_t size = entry->file_size(gone);
    if (!gone && (extension == entryExtension || extension == AtomicFile::draftExtension))
      files.push_back({entry->last_write_time(gone), ceilDiv(size, page), entry->path()});
  }
  std::ranges::sort(files, std::greater(), &Entry::used);
  int64_t seen = 0;
  int64_t kept = 0;
  for (const Entry &file : files) {
    seen += file.pages;
    if (seen <= capacity_ / page * 3 / 4)
      kept = seen;
    else
      fs::remove(file.path, error);
  }
  return kept;
}

} // namespace quadrel
