// What the sections of a .qdx file hold. docs/formats.md describes them.
#pragma once

#include "lib/frontend/ModelState.hpp"

namespace quadrel::session {

/// Verifies a .qdx file, and opens the model in it. `path` is empty if the bytes are in memory.
std::pair<std::shared_ptr<const frontend::FrontEnd>, frontend::Saved>
openQdx(const ByteRange &file, const std::filesystem::path &path);

void writeQdx(const std::filesystem::path &path, const frontend::FrontEnd &model,
              const SessionOptions &options, const Cache::Entries &compiled);

} // namespace quadrel::session
