#pragma once

#include "lib/support/Fail.hpp"

#include <memory>
#include <sys/mman.h>

namespace quadrel {

/// Zeros, of which the host backs only the pages that are touched.
class Pages {
public:
  /// `purpose` completes the DeviceError "the host cannot map N bytes for ...".
  /// Huge pages suit memory that is touched in long stretches.
  Pages(std::int64_t bytes, std::string_view purpose, bool areHuge = false) : length_(bytes + 1) {
    void *start = mmap(nullptr, length_, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
      fail<DeviceError>("the host cannot map {} bytes for {}", bytes, purpose);
    madvise(start, length_, areHuge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    start_ = {start, [length = length_](void *pages) { munmap(pages, length); }};
  }

  std::byte *data() const { return static_cast<std::byte *>(start_.get()); }

  /// The host then merges what has been touched into huge pages, in its own time.
  void allowHuge() const { madvise(data(), length_, MADV_HUGEPAGE); }

private:
  std::size_t length_;
  std::shared_ptr<void> start_;
};

} // namespace quadrel
