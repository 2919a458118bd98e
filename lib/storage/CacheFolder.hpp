#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace quadrel {

/// Named values in files, of a bounded total size: the least recently used go first. An entry that
/// is damaged is a miss, and one that cannot be written is dropped. It takes no lock, and is safe
/// from many threads and processes.
///
/// Entries hold machine code, so only this user may have written them. Its folders and files are
/// private whatever the umask, and it neither reads nor writes where another user owns the folder
/// or can write to it.
class CacheFolder {
public:
  static constexpr std::int64_t usualCapacity = std::int64_t{2} << 30;

  /// It makes the folder when it first stores something, and removes no file but its own.
  explicit CacheFolder(const std::filesystem::path &path, std::int64_t capacity = usualCapacity)
      : root_(path), path_(path / "entries"), capacity_(capacity) {}
  /// The one that QUADREL_CACHE names, or else the user's. None if that variable is empty.
  static std::optional<CacheFolder> ofEnvironment();

  std::optional<std::string> find(const std::string &name) const;
  void store(const std::string &name, std::string_view value) const;

private:
  bool isPrivate(bool mayMake) const;
  std::filesystem::path fileOf(const std::string &name) const;
  void account(std::int64_t bytes) const;
  std::int64_t trim() const;

  std::filesystem::path root_;
  std::filesystem::path path_;
  std::int64_t capacity_;
};

} // namespace quadrel
