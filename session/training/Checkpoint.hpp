// A checkpoint is a safetensors file. docs/formats.md gives its names and its metadata.
#pragma once

#include "quadrel/TrainingSession.hpp"

namespace quadrel::session {

struct Checkpoint {
  /// "adamw".
  std::string optimizer;
  NamedArrays tensors;

  /// Throws an InputError for a file that is damaged or is no checkpoint, and Unsupported for one
  /// of a later format.
  static Checkpoint load(const std::filesystem::path &path);
  void save(const std::filesystem::path &path) const;
};

} // namespace quadrel::session
