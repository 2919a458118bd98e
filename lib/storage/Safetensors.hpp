// The safetensors format: the length of a JSON header in 8 bytes, the header, and then the tensors'
// bytes with no gaps.
#pragma once

#include "lib/storage/ByteRange.hpp"

#include <map>

namespace quadrel {

struct Safetensors {
  std::map<std::string, Array> tensors;
  std::map<std::string, std::string> metadata;

  /// Throws an InputError that says what is wrong with the bytes.
  static Safetensors read(const ByteRange &file);
  /// Atomically, and so that it outlasts a loss of power.
  void write(const std::filesystem::path &path) const;
};

} // namespace quadrel
