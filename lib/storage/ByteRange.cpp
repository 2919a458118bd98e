#include "lib/storage/ByteRange.hpp"

#include "lib/support/Bytes.hpp"
#include "lib/support/Fail.hpp"
#include "lib/support/Parallel.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

namespace quadrel {

namespace fs = std::filesystem;

class ByteRange::Source {
public:
  virtual ~Source() = default;
  virtual Array read(int64_t offset, int64_t size) const = 0;
};

namespace {

class Memory final : public ByteRange::Source {
public:
  explicit Memory(Array bytes) : bytes_(std::make_shared<Array>(std::move(bytes))) {}

  Array read(int64_t offset, int64_t size) const override {
    return {DType::U8, {size}, bytes_->data() + offset, bytes_};
  }

private:
  std::shared_ptr<Array> bytes_;
};

/// A model may have a file for each of a thousand tensors, and the usual soft limit is 1024. The
/// limit is kept at twice the descriptors in use, so that the rest of the program has some too.
void leaveRoomAbove(int descriptor) {
  rlimit limit{};
  const rlim_t wanted = 2 * static_cast<rlim_t>(descriptor + 1);
  if (::getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < wanted) {
    limit.rlim_cur = std::min(wanted, limit.rlim_max);
    ::setrlimit(RLIMIT_NOFILE, &limit);
  }
}

bool sameTime(const timespec &a, const timespec &b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

class File final : public ByteRange::Source {
public:
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  explicit File(const fs::path &path)
      : path_(path), descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (descriptor_ < 0)
      refuse(std::generic_category().message(errno));
    if (::fstat(descriptor_, &opened_) != 0 || !S_ISREG(opened_.st_mode)) {
      ::close(descriptor_);
      refuse(S_ISDIR(opened_.st_mode) ? "it is a folder" : "it is not a regular file");
    }
    leaveRoomAbove(descriptor_);
    std::error_code ignored;
    path_ = fs::absolute(path, ignored);
  }
  File(const File &) = delete;
  File &operator=(const File &) = delete;
  ~File() override { ::close(descriptor_); }

  int64_t size() const { return opened_.st_size; }

  Array read(int64_t offset, int64_t size) const override {
    constexpr int64_t blockBytes = int64_t{1} << 20;
    const auto memory = std::make_shared_for_overwrite<std::max_align_t[]>(
        ceilDiv(size, sizeof(std::max_align_t)) + 1);
    Array bytes(DType::U8, {size}, memory.get(), memory);
    const auto copyBlock = [&](size_t block) {
      const auto start = static_cast<int64_t>(block) * blockBytes;
      copy(offset + start,
           {bytes.data() + start, bytes.data() + std::min(start + blockBytes, size)});
    };
    if (size <= blockBytes)
      copyBlock(0);
    else
      inParallel(ceilDiv(size, blockBytes), copyBlock);
    // A write stamps the file before it changes a byte, so a check after the copy misses none.
    if (wasWritten())
      refuseChanged();
    return bytes;
  }

private:
  void copy(int64_t offset, std::span<std::byte> to) const {
    while (!to.empty()) {
      const ssize_t count = ::pread(descriptor_, to.data(), to.size(), offset);
      if (count == 0)
        refuseChanged();
      if (count < 0 && errno != EINTR)
        refuse(std::generic_category().message(errno));
      offset += std::max<ssize_t>(count, 0);
      to = to.subspan(std::max<ssize_t>(count, 0));
    }
  }

  bool wasWritten() const {
    struct stat now{};
    if (::fstat(descriptor_, &now) != 0 || now.st_size != opened_.st_size ||
        !sameTime(now.st_mtim, opened_.st_mtim))
      return true;
    // A writer such as `cp -p` can set the modification time back, but not the time of the last
    // change. That also moves when the file gets other names or permissions, which do no harm.
    return !sameTime(now.st_ctim, opened_.st_ctim) && now.st_nlink == opened_.st_nlink &&
           now.st_mode == opened_.st_mode && now.st_uid == opened_.st_uid &&
           now.st_gid == opened_.st_gid && isAtItsPath();
  }

  bool isAtItsPath() const {
    struct stat named{};
    return ::stat(path_.c_str(), &named) == 0 && named.st_dev == opened_.st_dev &&
           named.st_ino == opened_.st_ino;
  }

  [[noreturn]] void refuse(const std::string &reason) const {
    fail("cannot read '{}': {}", path_.string(), reason);
  }

  [[noreturn]] void refuseChanged() const {
    fail("'{}' has changed since it was opened: load the model again", path_.string());
  }

  fs::path path_;
  int descriptor_;
  struct stat opened_{};
};

} // namespace

ByteRange::ByteRange(Array memory) : size_(memory.byteSize()) {
  source_ = std::make_shared<Memory>(std::move(memory));
}

ByteRange ByteRange::borrow(std::string_view memory) {
  return Array(DType::U8, {std::ssize(memory)}, const_cast<char *>(memory.data()), {});
}

ByteRange ByteRange::open(const fs::path &path) {
  const auto file = std::make_shared<File>(path);
  return {file, 0, file->size()};
}

ByteRange ByteRange::part(int64_t offset, int64_t size) const {
  return {source_, offset_ + offset, std::min(size, size_ - offset)};
}

Array ByteRange::read() const { return source_->read(offset_, size_); }

std::string ByteRange::text() const { return std::string(bytesOf(read())); }

bool ByteRange::startsWith(std::string_view prefix) const {
  return part(0, std::ssize(prefix)).text() == prefix;
}

} // namespace quadrel
