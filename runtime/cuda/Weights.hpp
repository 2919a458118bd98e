#pragma once

#include "lib/ir/Function.hpp"
#include "runtime/cuda/Resources.hpp"

#include <map>
#include <mutex>

namespace quadrel::runtime {

/// What a prepared weight is made of, and how.
struct Recipe {
  /// Equal for values that are built in the same way from the same constants, even in different
  /// functions.
  std::string key;
  /// The key names these by their addresses, so it holds only while they live.
  std::vector<std::shared_ptr<const ir::Weight>> constants;
};

Recipe recipeOf(const ir::Function &preparation, ir::ValueId value);

/// A prepared weight on the GPU.
struct DeviceWeight {
  Recipe recipe;
  /// Held by whoever prepares it. The memory is set once its values are complete.
  std::mutex mutex;
  Memory memory;
};

/// A weight stays in the store for as long as some device holds it.
class WeightStore {
public:
  /// The store's entry for a value. If it is new, it has no memory yet.
  std::shared_ptr<DeviceWeight> entryFor(const ir::Function &preparation, ir::ValueId value,
                                         bool isOnHost);

private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<DeviceWeight>> weights_;
};

} // namespace quadrel::runtime
