#pragma once

#include "lib/support/Types.hpp"

#include <filesystem>

namespace quadrel {

/// Bytes that lie in memory or in an open file. Copies and parts share them, and all are safe from
/// many threads.
///
/// A file gives the bytes that it had when it was opened, or an error. It may be renamed, replaced
/// or deleted meanwhile, since it stays open. It is copied from and never mapped: a mapping would
/// show a later write, and raise SIGBUS once the file was cut short.
class ByteRange {
public:
  ByteRange(Array memory);
  /// Refers to memory that must outlive it.
  static ByteRange borrow(std::string_view memory);
  /// Throws an InputError unless `path` is a regular file that can be read.
  static ByteRange open(const std::filesystem::path &path);

  int64_t size() const { return size_; }
  /// At most `size` bytes from `offset`, which must not be past the end.
  ByteRange part(int64_t offset, int64_t size) const;

  /// As U8: memory in place, or a copy from the file. Throws an InputError if that has changed.
  Array read() const;
  std::string text() const;
  bool startsWith(std::string_view prefix) const;

  /// By where the bytes lie, not by their values.
  auto operator<=>(const ByteRange &) const = default;

  class Source;

private:
  ByteRange(std::shared_ptr<const Source> source, int64_t offset, int64_t size)
      : source_(std::move(source)), offset_(offset), size_(size) {}

  std::shared_ptr<const Source> source_;
  int64_t offset_ = 0;
  int64_t size_ = 0;
};

} // namespace quadrel
