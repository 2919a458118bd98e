#include "lib/storage/Cache.hpp"

#include "lib/storage/Digest.hpp"
#include "lib/support/RecentCache.hpp"

namespace quadrel {
namespace {

RecentCache<std::string, std::string> &recent() {
  constexpr size_t mostBytes = size_t{64} << 20;
  static RecentCache<std::string, std::string> entries(mostBytes);
  return entries;
}

std::optional<std::string> lookUp(const Cache &cache, const std::string &name) {
  if (cache.saved)
    if (const auto found = cache.saved->find(name); found != cache.saved->end())
      return found->second;
  if (cache.keepsInProcess)
    if (std::optional<std::string> value = recent().find(name))
      return value;
  return cache.folder ? cache.folder->find(name) : std::nullopt;
}

void record(Cache::Recording *recording, const std::string &name, const std::string &value) {
  if (recording == nullptr)
    return;
  const std::scoped_lock lock(recording->mutex);
  recording->entries[name] = value;
}

} // namespace

std::optional<std::string> Cache::find(std::string_view key) const {
  const std::string name = digest(key);
  std::optional<std::string> value = lookUp(*this, name);
  if (value)
    record(recording, name, *value);
  return value;
}

void Cache::store(std::string_view key, const std::string &value) const {
  const std::string name = digest(key);
  record(recording, name, value);
  if (keepsInProcess)
    recent().store(name, value, value.size());
  if (folder)
    folder->store(name, value);
}

} // namespace quadrel
