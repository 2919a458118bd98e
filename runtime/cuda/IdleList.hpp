#pragma once

#include "runtime/cuda/api/Declare.hpp"

#include <map>
#include <memory>
#include <mutex>

namespace quadrel::runtime {

/// Lends out objects of the driver's that are dear to make, or unsafe to destroy. Each belongs to
/// one context. Safe from many threads. Never destroy a list: at exit, the driver may be gone.
template <typename T> class IdleList {
public:
  /// An idle object, or else what `make` gives, which may be null. It comes back once it is let go.
  template <typename Make> std::shared_ptr<T> borrow(api::Handle context, const Make &make) {
    std::unique_lock lock(mutex_);
    const auto idle = idle_.extract(context);
    lock.unlock();
    T *object = idle ? idle.mapped() : make();
    if (object == nullptr)
      return nullptr;
    return {object, [this, context](T *unused) { add(context, unused); }};
  }

  void add(api::Handle context, T *object) {
    const std::scoped_lock lock(mutex_);
    idle_.emplace_hint(idle_.lower_bound(context), context, object);
  }

private:
  std::mutex mutex_;
  /// In each context the most recently used comes first.
  std::multimap<api::Handle, T *> idle_;
};

} // namespace quadrel::runtime
