#pragma once

#include <list>
#include <map>
#include <mutex>
#include <optional>

namespace quadrel {

/// Keeps the values of the most recently used keys, up to a total weight. Safe from many threads.
template <typename Key, typename Value> class RecentCache {
public:
  explicit RecentCache(std::size_t capacity) : capacity_(capacity) {}

  std::optional<Value> find(const Key &key) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end())
      return std::nullopt;
    order_.splice(order_.begin(), order_, found->second.place);
    return found->second.value;
  }

  void store(const Key &key, Value value, std::size_t weight = 1) {
    const std::scoped_lock lock(mutex_);
    erase(entries_.find(key));
    const auto entry = entries_.emplace(key, Entry{std::move(value), weight, {}}).first;
    entry->second.place = order_.insert(order_.begin(), &entry->first);
    weight_ += weight;
    while (weight_ > capacity_)
      erase(entries_.find(*order_.back()));
  }

  /// `make` runs with no lock held, so two threads may both make a key's value; one is kept.
  template <typename Make> Value get(const Key &key, const Make &make) {
    if (std::optional<Value> found = find(key))
      return std::move(*found);
    Value value = make();
    store(key, value);
    return value;
  }

private:
  struct Entry {
    Value value;
    std::size_t weight;
    typename std::list<const Key *>::iterator place;
  };
  using Entries = std::map<Key, Entry>;

  void erase(typename Entries::iterator entry) {
    if (entry == entries_.end())
      return;
    weight_ -= entry->second.weight;
    order_.erase(entry->second.place);
    entries_.erase(entry);
  }

  std::size_t capacity_;
  std::size_t weight_ = 0;
  std::mutex mutex_;
  Entries entries_;
  /// The most recently used comes first.
  std::list<const Key *> order_;
};

} // namespace quadrel
