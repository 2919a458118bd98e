// The container of a .qdx file: a header, a table of named sections, the sections, and a checksum.
// docs/formats.md gives the layout.
#pragma once

#include "lib/storage/ByteRange.hpp"

#include <map>
#include <vector>

namespace quadrel::archive {

constexpr std::uint64_t version = 1;
/// Every section starts on a multiple of this.
constexpr std::size_t alignment = 64;

/// By name, in place in the file.
using Sections = std::map<std::string, ByteRange>;
/// By name, each as the pieces that make it up.
using Contents = std::map<std::string, std::vector<ByteRange>>;

bool hasMagic(const ByteRange &file);

/// What the last bytes of a file hold, given all those before them.
std::string checksumOf(const ByteRange &bytes);

/// Verifies every byte. Throws an InputError that says what is wrong, or Unsupported for a sound
/// file of a later version.
Sections read(const ByteRange &file);

/// Replaces the file atomically. Equal contents give equal bytes.
void write(const std::filesystem::path &path, const Contents &contents);

} // namespace quadrel::archive
