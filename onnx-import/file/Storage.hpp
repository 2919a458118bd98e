// Where a model's bytes are: its own file, and the files of external data beside it.
#pragma once

#include "lib/storage/ByteRange.hpp"

#include <map>
#include <mutex>
#include <optional>

namespace quadrel::importer {

/// Every file stays open from the time that the model is read, so all of them are of one model,
/// whatever becomes of their paths.
class Storage {
public:
  struct Place {
    ByteRange bytes;
    /// The file that holds the bytes, if any. External data is looked for beside it.
    std::filesystem::path path;
    /// Where it is looked for otherwise.
    std::filesystem::path folder;
    /// If set, this is the only external data: its location, and its bytes.
    std::optional<std::pair<std::string, ByteRange>> enclosed;
  };

  explicit Storage(Place place);

  /// The model's own bytes.
  const ByteRange &bytes() const { return bytes_; }
  /// Opens a file of external data, unless it is open. Throws if `location` leaves the model's
  /// folder. Any other error is kept for find(), since a model can be checked without its weights.
  void hold(const std::string &location) const;
  /// `size` bytes at `offset` of external data that is held, or of the model's own bytes if
  /// `location` is empty.
  ByteRange find(const std::string &location, int64_t offset, int64_t size) const;
  /// The model's file, if it has one, and those that hold() looked for.
  std::vector<std::filesystem::path> paths() const;

private:
  struct External {
    std::filesystem::path path;
    std::optional<ByteRange> bytes;
    /// Why there are no bytes.
    std::string error;
  };

  std::filesystem::path pathOf(const std::string &location) const;
  ByteRange openExternal(const std::string &location, const std::filesystem::path &path) const;
  ByteRange external(const std::string &location) const;

  ByteRange bytes_;
  std::filesystem::path path_;
  std::filesystem::path folder_;
  /// The folder of what the model's path links to.
  std::filesystem::path linkedFolder_;
  bool enclosesData_ = false;
  mutable std::mutex mutex_;
  /// By location.
  mutable std::map<std::string, External> externals_;
};

} // namespace quadrel::importer
