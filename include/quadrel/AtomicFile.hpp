#pragma once

#include "quadrel/Export.hpp"

#include <filesystem>
#include <optional>
#include <string_view>

namespace quadrel {

/// Writes a file that takes the place of `path` on commit(). Whatever happens, `path` is the old
/// file or the whole new one. Where the file system allows it, the draft has no name until it is
/// complete, so a killed process leaves nothing behind. A device or a pipe is written in place.
class QUADREL_API AtomicFile {
public:
  static constexpr std::string_view draftExtension = ".draft";

  /// Throws an InputError if the file cannot be made. The other methods throw an Error.
  /// By default it has the old file's permissions, or those that the umask leaves a new one.
  explicit AtomicFile(const std::filesystem::path &path,
                      std::optional<std::filesystem::perms> permissions = {});
  AtomicFile(const AtomicFile &) = delete;
  AtomicFile &operator=(const AtomicFile &) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  /// Waits until what was written would outlast a loss of power.
  void sync();
  void commit();

private:
  std::filesystem::path path_;
  /// Empty for a device or a pipe.
  std::filesystem::path draft_;
  int descriptor_ = -1;
  bool isUnnamed_ = false;
};

} // namespace quadrel
