#include "lib/storage/Cache.hpp"

#include "lib/storage/Digest.hpp"

#include <deque>

namespace quadrel {
namespace {

/// Forgets the oldest entries beyond a total size.
class RecentEntries {
public:
  std::optional<std::string> find(const std::string &name) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(name);
    return found == entries_.end() ? std::nullopt : std::optional(found->second);
  }

  void store(const std::string &name, const std::string &value) {
    constexpr size_t mostBytes = size_t{64} << 20;
    const std::scoped_lock lock(mutex_);
    const auto [entry, isNew] = entries_.try_emplace(name);
    if (isNew)
      order_.push_back(entry);
    bytes_ += value.size() - entry->second.size();
    entry->second = value;
    for (; bytes_ > mostBytes; order_.pop_front()) {
      bytes_ -= order_.front()->second.size();
      entries_.erase(order_.front());
    }
  }

private:
  std::mutex mutex_;
  std::map<std::string, std::string> entries_;
  std::deque<decltype(entries_)::iterator> order_;
  size_t bytes_ = 0;
};

RecentEntries &recent() {
  static RecentEntries entries;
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
    recent().store(name, value);
  if (folder)
    folder->store(name, value);
}

} // namespace quadrel
