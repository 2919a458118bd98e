#include "runtime/cuda/Library.hpp"

#include <map>
#include <mutex>

namespace quadrel::runtime {

std::shared_ptr<void> borrowHandle(int (*create)(Handle *)) {
  struct Idle {
    std::mutex mutex;
    /// By context and library.
    std::multimap<std::pair<Handle, void *>, Handle> handles;
  };
  static auto *const idle = new Idle();
  std::pair<Handle, void *> key{nullptr, reinterpret_cast<void *>(create)};
  api::check(api::driver().cuCtxGetCurrent(&key.first), "start a library");
  std::unique_lock lock(idle->mutex);
  const auto kept = idle->handles.extract(key);
  lock.unlock();
  Handle handle = kept ? kept.mapped() : nullptr;
  if (!kept && create(&handle) != 0)
    return nullptr;
  return {handle, [key](Handle unused) {
            const std::scoped_lock keeping(idle->mutex);
            idle->handles.emplace(key, unused);
          }};
}

} // namespace quadrel::runtime
