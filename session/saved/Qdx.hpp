// What the sections of a .qdx file hold. docs/formats.md describes them.
#pragma once

#include "lib/frontend/FrontEnd.hpp"
#include "lib/storage/Cache.hpp"
#include "quadrel/SessionOptions.hpp"

namespace quadrel::session {

/// What a .qdx file has beside its model.
struct Saved {
  /// With no sizes, since those would bind every run.
  SessionOptions options;
  /// They stand in for the sizes that nothing else gives.
  Sizes sizes;
  std::shared_ptr<const Cache::Entries> compiled;
};

/// Verifies a .qdx file, and opens the model in it. `path` is empty if the bytes are in memory.
std::pair<std::shared_ptr<const frontend::FrontEnd>, Saved>
openQdx(const ByteRange &file, const std::filesystem::path &path);

void writeQdx(const std::filesystem::path &path, const frontend::FrontEnd &model,
              const SessionOptions &options, const Cache::Entries &compiled);

} // namespace quadrel::session
