#include "quadrel/AtomicFile.hpp"

#include "lib/support/Fail.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

namespace quadrel {

namespace fs = std::filesystem;

namespace {

template <typename E> void require(bool succeeded, const fs::path &path) {
  if (const int error = errno; !succeeded)
    fail<E>("cannot write {}: {}", path.string(), std::generic_category().message(error));
}

} // namespace

AtomicFile::AtomicFile(const fs::path &path, std::optional<fs::perms> permissions) : path_(path) {
  constexpr int flags = O_WRONLY | O_CLOEXEC;
  struct stat old{};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (path.empty() || (exists && !S_ISREG(old.st_mode))) {
    descriptor_ = ::open(path.c_str(), flags);
    require<InputError>(descriptor_ >= 0, path_);
    return;
  }
  // A link stays a link.
  std::error_code ignored;
  if (const fs::path target = fs::canonical(path, ignored); !target.empty())
    path_ = target;
  const fs::path folder = fs::absolute(path_, ignored).parent_path();
  std::random_device random;
  draft_ = folder / fmt::format(".quadrel-{:x}{:x}{}", random(), random(), draftExtension);
  if (exists && !permissions)
    permissions = static_cast<fs::perms>(old.st_mode & ACCESSPERMS);
  const mode_t mode = permissions ? static_cast<mode_t>(*permissions) : 0666;
  if (::access("/proc/self/fd", X_OK) == 0)
    descriptor_ = ::open(folder.c_str(), flags | O_TMPFILE, mode);
  isUnnamed_ = descriptor_ >= 0;
  if (!isUnnamed_)
    descriptor_ = ::open(draft_.c_str(), flags | O_CREAT | O_EXCL, mode);
  require<InputError>(descriptor_ >= 0, path_);
  if (permissions)
    ::fchmod(descriptor_, mode);
}

AtomicFile::~AtomicFile() {
  ::close(descriptor_);
  if (!draft_.empty())
    ::unlink(draft_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    require<Error>(written >= 0 || errno == EINTR, path_);
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

void AtomicFile::sync() { require<Error>(draft_.empty() || ::fsync(descriptor_) == 0, path_); }

void AtomicFile::commit() {
  if (isUnnamed_) {
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
    require<Error>(
        ::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) == 0, path_);
  }
  require<Error>(draft_.empty() || ::rename(draft_.c_str(), path_.c_str()) == 0, path_);
}

} // namespace quadrel
