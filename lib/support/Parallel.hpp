#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace quadrel {

/// Calls `work` on all cores for each index below `count`. Each call is long, and may block.
void inParallel(size_t count, const std::function<void(size_t)> &work);

/// Calls `work(first, last)` on all cores, for ranges that together make up [0, count). A range of
/// `grain` indices or fewer is not split.
void inParallelRanges(size_t count, size_t grain, const std::function<void(size_t, size_t)> &work);

/// A bound on the threads that parallel work takes.
class Threads {
public:
  /// `count` is 0 for one on each core.
  explicit Threads(int count);
  ~Threads();

  /// Calls `work`, whose parallel loops then use these threads alone.
  void run(const std::function<void()> &work);

private:
  struct Arena;
  std::unique_ptr<Arena> arena_;
};

} // namespace quadrel
