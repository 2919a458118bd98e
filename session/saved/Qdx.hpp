// What the sections of a .qdx file hold. docs/formats.md describes them.
#pragma once

#include "lib/storage/Cache.hpp"
#include "onnx-import/Model.hpp"
#include "onnx-import/file/Storage.hpp"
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

/// Verifies the .qdx file that `storage` holds, and narrows `storage` to the model in it.
Saved openQdx(const std::shared_ptr<importer::Storage> &storage);

void writeQdx(const std::filesystem::path &path, const importer::Model &model,
              const SessionOptions &options, const Cache::Entries &compiled);

} // namespace quadrel::session
