#pragma once

#include "lib/storage/CacheFolder.hpp"

#include <map>
#include <memory>
#include <mutex>

namespace quadrel {

/// Where compiled things are looked for and kept. A key is any text that holds all that its value
/// depends on, and an entry is named by the digest of its key. Safe from many threads. By default
/// it keeps nothing.
struct Cache {
  /// Values by their names.
  using Entries = std::map<std::string, std::string>;
  /// Every entry that was found or stored.
  struct Recording {
    std::mutex mutex;
    Entries entries;
  };

  /// The entries of a .qdx file, which are looked at first.
  std::shared_ptr<const Entries> saved;
  std::optional<CacheFolder> folder;
  /// Whether recent entries also stay in the process, where every such cache finds them.
  bool keepsInProcess = false;
  Recording *recording = nullptr;

  std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, const std::string &value) const;
  /// Whether store() does anything.
  bool keeps() const { return folder || keepsInProcess || recording != nullptr; }

  /// The key's value, which is made and stored if it is missing.
  template <typename Make> std::string get(std::string_view key, const Make &make) const {
    std::optional<std::string> value = find(key);
    if (!value)
      store(key, value.emplace(make()));
    return std::move(*value);
  }
};

} // namespace quadrel
